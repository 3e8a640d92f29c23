//! What each way through a proxy costs it, beside the peers.

mod cases;
pub mod commands;
mod cores;
mod credentials;
mod files;
mod handshakes;
pub mod latency;
mod load;
pub mod reload;
mod stage;
mod tunnel;
mod usage;

use anyhow::{Context, Result};

use self::cases::WAITING_PAGE;
pub use self::cases::{CASES, Case};
use self::credentials::Issuer;
pub use self::files::Files;
use self::load::Load;
use self::stage::Stage;
use self::usage::Usage;
use crate::launch::{Process, Programs, Proxy};

/// How every case is measured.
#[derive(clap::Args)]
pub struct Method {
    /// Each round measures every proxy once, so that they share any disturbance
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u8).range(1..))]
    pub rounds: u8,
    /// The core that the proxy has to itself
    #[arg(long, default_value_t = cores::allowed(0))]
    pub proxy_core: u32,
    /// The core that the clients share with the origin
    #[arg(long, default_value_t = cores::allowed(1))]
    pub load_core: u32,
    #[command(flatten)]
    pub programs: Programs,
}

/// One proxy in one case.
pub struct Cost {
    pub proxy: Proxy,
    /// CPU for each request, in each round.
    pub micros: Vec<f64>,
    /// From its launch to its first reply.
    pub start_millis: Option<f64>,
    pub idle_bytes: f64,
    pub peak_bytes: f64,
}

impl Method {
    pub fn measure(&self, case: &Case, proxies: &[Proxy], files: &Files) -> Result<Vec<Cost>> {
        let stage = Stage::new(self, *case, files)?;

        let mut running = Vec::new();
        for &proxy in proxies {
            let process = proxy.start(&stage.setup())?;
            let start_millis = case.first_reply(&process)?;
            if case.shape.threads == 1 {
                process.pin(self.proxy_core)?;
            }
            let cost = Cost {
                proxy,
                micros: Vec::new(),
                start_millis,
                idle_bytes: Usage::of(&process)?.resident_bytes,
                peak_bytes: 0.0,
            };
            // Warms it up.
            self.sample(case, &process, files)?;
            running.push((process, cost));
        }
        for _ in 0..self.rounds {
            for (process, cost) in &mut running {
                cost.micros.push(self.sample(case, process, files)?);
                cost.peak_bytes = Usage::of(process)?.peak_bytes;
            }
        }
        for (process, cost) in &running {
            if cost.proxy == Proxy::Tidegate && !case.shape.full {
                load::ensure_none_refused(process)?;
            }
            if cost.proxy == Proxy::Tidegate && case.name == WAITING_PAGE {
                load::ensure_waiting_page(process.address)?;
            }
        }
        Ok(running.into_iter().map(|(_, cost)| cost).collect())
    }

    fn sample(&self, case: &Case, proxy: &Process, files: &Files) -> Result<f64> {
        if let Load::Fresh(kind) = case.load {
            Issuer(files).renew(kind)?;
        }
        let before = Usage::of(proxy)?;
        let requests = (case.send(proxy.address, self.load_core, files.path()))
            .with_context(|| format!("{} failed, and logged:\n{}", proxy.name, proxy.log()))?;
        Ok((Usage::of(proxy)?.seconds - before.seconds) * 1e6 / requests as f64)
    }
}

/// The least, the median and the greatest.
pub fn spread(figures: impl IntoIterator<Item = f64>) -> [f64; 3] {
    let mut figures: Vec<_> = figures.into_iter().collect();
    figures.sort_by(f64::total_cmp);
    [0, figures.len() / 2, figures.len() - 1].map(|rank| figures[rank])
}
