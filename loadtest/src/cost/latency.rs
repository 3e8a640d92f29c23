//! The latency that a proxy adds at half of the load that nginx can carry.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::cases::HTTP1;
use super::load::h2load;
use super::{Files, Method, Stage, spread};
use crate::launch::Proxy;

const CONNECTIONS: u64 = 32;

pub struct Latencies {
    pub rate: u64,
    /// The median over the rounds of p50 and of p99, in microseconds. First without a proxy.
    pub rows: Vec<(Option<Proxy>, [f64; 2])>,
}

pub fn measure(method: &Method, proxies: &[Proxy], files: &Files) -> Result<Latencies> {
    let stage = Stage::new(method, HTTP1, files)?;
    let files = files.path();
    let start = |proxy: Proxy| {
        let process = proxy.start(&stage.setup())?;
        process.pin(method.proxy_core)?;
        // It sends for a second.
        let top_rate = HTTP1.send(process.address, method.load_core, files)?;
        anyhow::Ok((process, top_rate))
    };
    let rate = start(Proxy::Nginx)?.1 / 2;

    let (mut processes, mut targets) = (Vec::new(), vec![(None, stage.origin.address, Vec::new())]);
    for &proxy in proxies {
        let (process, _) = start(proxy)?;
        targets.push((Some(proxy), process.address, Vec::new()));
        processes.push(process);
    }
    for _ in 0..method.rounds {
        for (_, address, rounds) in &mut targets {
            rounds.push(quantiles(*address, rate, method.load_core, files)?);
        }
    }
    let rows = targets.into_iter().map(|(proxy, _, rounds)| {
        let median = |which: usize| spread(rounds.iter().map(|round| round[which]))[1];
        (proxy, [median(0), median(1)])
    });
    Ok(Latencies {
        rate,
        rows: rows.collect(),
    })
}

fn quantiles(to: SocketAddr, rate: u64, core: u32, files: &Path) -> Result<[f64; 2]> {
    let each = rate / CONNECTIONS;
    // h2load appends to its log.
    fs::write(files.join("log"), "")?;
    let flags =
        format!("--h1 -c {CONNECTIONS} --rps {each} -D 1 --log-file log http://{to}/items/7");
    h2load(&flags, core, files)?;
    let mut micros = Vec::new();
    for line in fs::read_to_string(files.join("log"))?.lines() {
        let (_, reply) = line.split_once('\t').unwrap_or_default();
        let took = reply
            .strip_prefix("200\t")
            .with_context(|| format!("h2load logged {line}"))?;
        micros.push(took.parse::<u32>()?);
    }
    ensure!(!micros.is_empty(), "h2load got no reply");
    micros.sort_unstable();
    Ok([50, 99].map(|percent| micros[micros.len() * percent / 100].into()))
}
