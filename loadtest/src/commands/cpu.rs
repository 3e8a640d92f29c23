//! `cpu`: what each way through a proxy costs it.

use anyhow::{Context, Result};
use clap::builder::PossibleValuesParser;

use crate::cost::{CASES, Case, Cost, Files, Method, latency, spread};
use crate::launch::Proxy;
use crate::report::markdown;
use crate::trial::label;

const LATENCY: &str = "latency";

#[derive(clap::Args)]
pub struct Args {
    /// What to measure [default: everything]
    #[arg(value_parser = PossibleValuesParser::new(CASES.iter().map(|case| case.name).chain([LATENCY])))]
    cases: Vec<String>,
    /// The peers to measure beside Tidegate, or none
    #[arg(long, num_args = 0..=1, value_delimiter = ',', default_value = "nginx,haproxy,envoy")]
    peers: Vec<Proxy>,
    #[command(flatten)]
    method: Method,
}

pub fn run(args: &Args) -> Result<()> {
    let files = Files::new(&args.method.programs)?;
    let (mut cpu, mut footprints) = (Vec::new(), Vec::new());
    for case in CASES.iter().filter(|case| args.wants(case.name)) {
        eprintln!("measuring {}", case.name);
        let costs = (args.method.measure(case, &args.proxies(case.peers), &files))
            .with_context(|| format!("cannot measure {}", case.name))?;
        cpu.push(args.cpu_row(case, &costs));
        if ["http1", "flood", "5000-routes"].contains(&case.name) {
            footprints.extend(costs.iter().map(|cost| footprint_row(case, cost)));
        }
    }
    let names = args.proxies(&args.peers).into_iter().map(Proxy::name);
    let header = ["CPU µs/request"].into_iter().chain(names);
    let header: Vec<_> = header.chain(["× best peer (range)", "peak MiB"]).collect();
    println!("{}\n", markdown(&header, 1, cpu));
    let header = ["case", "proxy", "start ms", "idle MiB", "peak MiB"];
    println!("{}\n", markdown(&header, 2, footprints));

    if args.wants(LATENCY) {
        let found = latency::measure(&args.method, &args.proxies(&args.peers), &files)?;
        let rows = found.rows.iter().map(|(proxy, [p50, p99])| {
            vec![label(*proxy).into(), p50.to_string(), p99.to_string()]
        });
        let title = format!("at {} requests/s", found.rate);
        println!(
            "{}",
            markdown(&[&title, "p50 µs", "p99 µs"], 1, rows.collect())
        );
    }
    Ok(())
}

impl Args {
    fn wants(&self, case: &str) -> bool {
        self.cases.is_empty() || self.cases.iter().any(|name| name == case)
    }

    /// Tidegate, and then those of `able` that were asked for.
    fn proxies(&self, able: &[Proxy]) -> Vec<Proxy> {
        let peers = self
            .peers
            .iter()
            .copied()
            .filter(|peer| able.contains(peer));
        [Proxy::Tidegate].into_iter().chain(peers).collect()
    }

    fn cpu_row(&self, case: &Case, costs: &[Cost]) -> Vec<String> {
        let median = |cost: &Cost| spread(cost.micros.iter().copied())[1];
        let mut row = vec![case.name.to_owned()];
        row.extend(self.proxies(&self.peers).into_iter().map(|proxy| {
            let cost = costs.iter().find(|cost| cost.proxy == proxy);
            cost.map_or(String::new(), |cost| format!("{:.1}", median(cost)))
        }));
        let (own, peers) = (&costs[0], &costs[1..]);
        let best = peers.iter().min_by(|a, b| median(a).total_cmp(&median(b)));
        row.push(best.map_or(String::new(), |best| {
            let ratios = own
                .micros
                .iter()
                .zip(&best.micros)
                .map(|(own, best)| own / best);
            let [least, ratio, most] = spread(ratios);
            format!("{ratio:.2} ({least:.2}-{most:.2})")
        }));
        row.push(mebibytes(own.peak_bytes));
        row
    }
}

fn footprint_row(case: &Case, cost: &Cost) -> Vec<String> {
    vec![
        case.name.into(),
        cost.proxy.name().into(),
        cost.start_millis
            .map_or(String::new(), |millis| format!("{millis:.0}")),
        mebibytes(cost.idle_bytes),
        mebibytes(cost.peak_bytes),
    ]
}

fn mebibytes(bytes: f64) -> String {
    format!("{:.1}", bytes / f64::from(1 << 20))
}
