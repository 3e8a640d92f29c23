//! The time from SIGHUP to the first reply under the new configuration.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::process::Signal;

use super::load::status;
use super::{Case, Files, Method, Stage, spread};
use crate::launch::{Proxy, Setup};

const POLL: Duration = Duration::from_micros(200);
/// nginx keeps its old worker for 100 ms.
const SETTLE: Duration = Duration::from_millis(200);
const PATIENCE: Duration = Duration::from_secs(30);

/// The median, in milliseconds. Each round closes a route, or opens it again.
pub fn measure(method: &Method, proxy: Proxy, routes: u32, files: &Files) -> Result<f64> {
    let mut case = Case::with_routes(routes);
    case.shape.closed = Some(false);
    let stage = Stage::new(method, case, files)?;
    let process = proxy.start(&stage.setup())?;
    let mut millis = Vec::new();
    for version in (2..).take(method.rounds.into()) {
        let is_closed = version % 2 == 0;
        case.shape.closed = Some(is_closed);
        let policy = case.policy(files.path())?;
        let next = Setup {
            policy: &policy.replace("version: 1", &format!("version: {version}")),
            shape: case.shape,
            ..stage.setup()
        };
        let shows = |is_closed| {
            let expected = if is_closed { 401 } else { 200 };
            status(process.address, "/closed").is_ok_and(|status| status == expected)
        };
        ensure!(
            shows(!is_closed),
            "{} has lost its configuration",
            process.name
        );
        proxy.configure(&next, process.folder(), process.address)?;
        let began = Instant::now();
        process.signal(Signal::HUP)?;
        while !shows(is_closed) {
            ensure!(
                began.elapsed() < PATIENCE,
                "{} did not reload:\n{}",
                process.name,
                process.log()
            );
            sleep(POLL);
        }
        millis.push(began.elapsed().as_secs_f64() * 1e3);
        // What follows a reload, such as its audit, must not count against the next.
        sleep(SETTLE + began.elapsed() * 4);
    }
    Ok(spread(millis)[1])
}
