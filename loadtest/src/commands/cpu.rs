//! `cpu`: what forwarding one small request costs each proxy.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use clap::value_parser;
use tidegate_sim::scenario::DEFAULT_POLICY;

use crate::launch::{Process, Programs, Proxy, Setup, output, start_instant};
use crate::report::markdown;

#[derive(clap::Args)]
pub struct Args {
    /// The proxies to measure; the ratio is to nginx
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "tidegate,nginx,haproxy,envoy"
    )]
    through: Vec<Proxy>,
    /// Each round measures every proxy once, so that they share any disturbance
    #[arg(long, default_value_t = 9, value_parser = value_parser!(u8).range(1..))]
    rounds: u8,
    /// The length of one measurement
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u8).range(1..))]
    seconds: u8,
    /// Keep-alive connections
    #[arg(long, default_value_t = 32, value_parser = value_parser!(u16).range(1..=1000))]
    connections: u16,
    /// The core that the proxy has to itself
    #[arg(long, default_value_t = 0)]
    proxy_core: u32,
    /// The core that wrk shares with the origin
    #[arg(long, default_value_t = 1)]
    load_core: u32,
    #[command(flatten)]
    programs: Programs,
}

/// One measurement of one proxy.
struct Sample {
    user_micros: f64,
    system_micros: f64,
    rate: f64,
    refused: u64,
}

impl Sample {
    fn micros(&self) -> f64 {
        self.user_micros + self.system_micros
    }
}

pub fn run(args: &Args) -> Result<()> {
    let nginx = args.through.iter().position(|proxy| *proxy == Proxy::Nginx);
    let nginx = nginx.context("--through must include nginx, which the ratios refer to")?;
    let origin = start_instant(&args.programs)?;
    pin(&origin, args.load_core)?;
    let setup = Setup {
        programs: &args.programs,
        upstream: origin.address,
        policy: DEFAULT_POLICY,
        limits: None,
    };
    let mut proxies = Vec::new();
    for proxy in &args.through {
        let process = proxy.start(&setup)?;
        pin(&process, args.proxy_core)?;
        eprintln!("warming up {} (process {})", proxy.name(), process.id());
        measure(args, &process)?;
        proxies.push((process, Vec::new()));
    }
    for round in 1..=args.rounds {
        eprintln!("round {round} of {}", args.rounds);
        for (process, samples) in &mut proxies {
            samples.push(measure(args, process).with_context(|| process.log())?);
        }
    }

    let mut rows = Vec::new();
    for (proxy, (process, samples)) in args.through.iter().zip(&proxies) {
        let median = |figure: fn(&Sample) -> f64| spread(samples.iter().map(figure))[1];
        let ratios = samples.iter().zip(&proxies[nginx].1);
        let [least, ratio, most] = spread(ratios.map(|(own, nginx)| own.micros() / nginx.micros()));
        rows.push(vec![
            proxy.name().into(),
            format!("{:.1}", median(Sample::micros)),
            format!("{:.1}", median(|sample| sample.user_micros)),
            format!("{ratio:.2} ({least:.2}-{most:.2})"),
            format!("{:.0}", median(|sample| sample.rate)),
            samples
                .iter()
                .map(|sample| sample.refused)
                .sum::<u64>()
                .to_string(),
            format!(
                "{:.1}",
                Usage::of(process)?.resident_bytes / f64::from(1 << 20)
            ),
        ]);
    }
    let header = [
        "proxy",
        "CPU µs/request",
        "in user space",
        "× nginx (range)",
        "requests/s",
        "not 2xx",
        "resident MiB",
    ];
    println!("{}", markdown(&header, 1, rows));
    Ok(())
}

fn measure(args: &Args, proxy: &Process) -> Result<Sample> {
    let mut wrk = Command::new("taskset");
    wrk.args([
        "--cpu-list",
        &args.load_core.to_string(),
        "wrk",
        "--threads",
        "1",
    ]);
    wrk.args(["--connections", &args.connections.to_string()]);
    wrk.args([
        "--duration",
        &args.seconds.to_string(),
        "--header",
        "X-Tenant: acme",
    ]);
    wrk.arg(format!("http://{}/items/7", proxy.address));

    let before = Usage::of(proxy)?;
    let summary = output(&mut wrk)?;
    let after = Usage::of(proxy)?;
    let (served, refused) = replies(&summary).with_context(|| format!("wrk said:\n{summary}"))?;
    let micros_each = |seconds: f64| seconds * 1e6 / served as f64;
    Ok(Sample {
        user_micros: micros_each(after.user_seconds - before.user_seconds),
        system_micros: micros_each(after.system_seconds - before.system_seconds),
        rate: served as f64 / f64::from(args.seconds),
        refused,
    })
}

/// Replies served and not, from wrk's summary. A refusal is cheap, so it must not pass for work.
fn replies(summary: &str) -> Option<(u64, u64)> {
    let lines = || summary.lines().map(str::trim);
    let all: u64 = lines()
        .find_map(|line| line.split_once(" requests in "))?
        .0
        .parse()
        .ok()?;
    let refused = lines().find_map(|line| line.strip_prefix("Non-2xx or 3xx responses: "));
    let refused = refused.map_or(Some(0), |count| count.parse().ok())?;
    (all > refused).then(|| (all - refused, refused))
}

/// The least, the median and the greatest.
fn spread(figures: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut figures: Vec<_> = figures.collect();
    figures.sort_by(f64::total_cmp);
    [0, figures.len() / 2, figures.len() - 1].map(|rank| figures[rank])
}

fn pin(process: &Process, core: u32) -> Result<()> {
    let (core, id) = (core.to_string(), process.id().to_string());
    output(Command::new("taskset").args(["--all-tasks", "--cpu-list", "--pid", &core, &id]))
        .map(drop)
}

/// What a process has used, over all of its threads.
struct Usage {
    user_seconds: f64,
    system_seconds: f64,
    resident_bytes: f64,
}

impl Usage {
    fn of(process: &Process) -> Result<Self> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", process.id()))?;
        // Numbered as in proc_pid_stat(5). The second field, the name, may hold spaces.
        let field = |number: usize| {
            let rest = stat.rsplit_once(')').map_or("", |(_, rest)| rest);
            let text = rest.split_whitespace().nth(number - 3);
            text.and_then(|text| text.parse::<f64>().ok())
                .context("cannot read a process's usage")
        };
        let ticks = rustix::param::clock_ticks_per_second() as f64;
        Ok(Self {
            user_seconds: field(14)? / ticks,
            system_seconds: field(15)? / ticks,
            resident_bytes: field(24)? * rustix::param::page_size() as f64,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::replies;

    #[test]
    fn refusals_do_not_count_as_forwarded_requests() {
        let summary = "  900 requests in 1.00s, 1MB read\n";
        assert_eq!(replies(summary), Some((900, 0)));
        let refusing = |count| format!("{summary}  Non-2xx or 3xx responses: {count}\n");
        assert_eq!(replies(&refusing(100)), Some((800, 100)));
        assert_eq!(replies(&refusing(900)), None);
    }
}
