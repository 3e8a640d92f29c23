//! `waits`: how long an operator waits for a reload, and for each command.

use anyhow::Result;

use crate::cost::commands::{self, SIZES, Timing};
use crate::cost::{Files, Method, reload};
use crate::launch::Proxy;
use crate::report::markdown;

pub fn run(method: &Method) -> Result<()> {
    let files = Files::new(&method.programs)?;
    let mut passes = Vec::new();
    for size in SIZES {
        let reload = |proxy| reload::measure(method, proxy, size.routes, &files);
        let mut timings = vec![Timing {
            command: "SIGHUP".into(),
            millis: reload(Proxy::Tidegate)?,
            peer: Some(("nginx".into(), reload(Proxy::Nginx)?)),
        }];
        timings.extend(commands::measure(method, size, &files)?);
        passes.push(timings);
    }
    let rows = passes[0].iter().zip(&passes[1]).map(|(small, large)| {
        let peer = small.peer.as_ref().map(|(name, _)| name.clone());
        let figures = [small, large].map(|timing| match timing.peer {
            Some((_, peer)) => format!(
                "{:.1} ({:.2} × {peer:.1})",
                timing.millis,
                timing.millis / peer
            ),
            None => format!("{:.1}", timing.millis),
        });
        let names = [small.command.clone(), peer.unwrap_or_default()];
        [names, figures].concat()
    });
    let header = ["milliseconds", "peer", "small", "large"];
    println!("{}", markdown(&header, 2, rows.collect()));
    Ok(())
}
