//! Sends a case's requests, with clients that we did not write where there is one.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::credentials::Credential;
use super::{Case, handshakes, tunnel};
use crate::launch::{Process, output};

/// Flags are split at spaces. A tab is a space within one.
#[derive(Clone, Copy)]
pub enum Load {
    /// For a second.
    Wrk(&'static str),
    /// From wrk, with a new credential in each request.
    Fresh(Credential),
    H2load(&'static str),
    /// Full ones, with one request each.
    Handshakes,
    /// Echoed through WebSockets.
    Messages,
}

#[derive(Debug, PartialEq, Eq)]
struct Replies {
    served: u64,
    refused: u64,
}

impl Case {
    /// Returns how many requests were answered, all as the case intends.
    pub(super) fn send(&self, to: SocketAddr, core: u32, files: &Path) -> Result<u64> {
        let scheme = if self.shape.tls { "https" } else { "http" };
        let url = format!("{scheme}://{to}{}", self.path);
        let wrk = |flags| run(&format!("wrk -t 1 -d 1 {flags} {url}"), core, files);
        let (summary, read): (_, fn(&str) -> _) = match self.load {
            Load::Messages => return tunnel::exchange(to, core),
            Load::Wrk(flags) => (wrk(flags)?, of_wrk),
            Load::Fresh(_) => (wrk("-c 8 -s fresh.lua")?, of_wrk),
            Load::Handshakes => return handshakes::make(to, core, files),
            Load::H2load(flags) => (h2load(&format!("{flags} {url}"), core, files)?, of_h2load),
        };
        let replies = read(&summary).with_context(|| format!("the client said:\n{summary}"))?;
        // A refusal is cheap, so it must not pass for work.
        let (intended, other) = match self.shape.full {
            true => (replies.refused, replies.served),
            false => (replies.served, replies.refused),
        };
        ensure!(intended > 0 && other == 0, "unintended replies:\n{summary}");
        Ok(intended)
    }

    /// The milliseconds since its launch, where plain HTTP/1 gets a reply.
    pub(super) fn first_reply(&self, proxy: &Process) -> Result<Option<f64>> {
        let shape = self.shape;
        if shape.tls || shape.http2 || shape.full || shape.tunnel {
            return Ok(None);
        }
        status(proxy.address, "/")?;
        Ok(Some(proxy.began.elapsed().as_secs_f64() * 1e3))
    }
}

/// Asks the gate itself, since a refused gRPC call has a 200.
pub(super) fn ensure_none_refused(gate: &Process) -> Result<()> {
    let mut socket = UnixStream::connect(gate.folder().join("admin"))?;
    socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
    let metrics = std::io::read_to_string(socket)?;
    let counts = |decision: &str| {
        let label = format!("decision=\"{decision}\"");
        (metrics.lines()).any(|line| line.contains(&label) && !line.ends_with(" 0"))
    };
    ensure!(
        counts("admitted") || counts("deferred"),
        "the gate counted no work"
    );
    ensure!(!counts("refused"), "the gate refused some of the work");
    Ok(())
}

/// A plain refusal has the same status, and costs less.
pub(super) fn ensure_waiting_page(gate: SocketAddr) -> Result<()> {
    let mut socket = TcpStream::connect(gate)?;
    socket.set_read_timeout(Some(Duration::from_secs(30)))?;
    socket.write_all(
        b"GET / HTTP/1.0\r\nAccept: text/html\r\nSec-Fetch-Mode: navigate\r\n\
        Sec-Fetch-Dest: document\r\nX-Forwarded-For: 192.0.2.7\r\n\r\n",
    )?;
    let reply = std::io::read_to_string(socket)?;
    ensure!(
        reply.contains("tidegate_pass="),
        "no waiting page:\n{reply}"
    );
    Ok(())
}

/// Of a GET on a new connection.
pub(super) fn status(to: SocketAddr, path: &str) -> Result<u16> {
    let (mut socket, mut line) = (TcpStream::connect(to)?, [0; "HTTP/1.1 200".len()]);
    socket.set_read_timeout(Some(Duration::from_secs(30)))?;
    socket.write_all(format!("GET {path} HTTP/1.1\r\nHost: shop\r\n\r\n").as_bytes())?;
    socket.read_exact(&mut line)?;
    Ok(str::from_utf8(&line[line.len() - 3..])?.parse()?)
}

/// Sends this many POSTs, which must all succeed.
pub(super) fn post(to: SocketAddr, count: u32, core: u32, files: &Path) -> Result<()> {
    let flags = format!("--h1 -n {count} -d 1KiB http://{to}/items");
    let summary = h2load(&flags, core, files)?;
    let is_served = of_h2load(&summary).is_some_and(|replies| replies.served == u64::from(count));
    ensure!(is_served, "unintended replies:\n{summary}");
    Ok(())
}

pub(super) fn h2load(flags: &str, core: u32, files: &Path) -> Result<String> {
    run(&format!("h2load -H X-Tenant:acme {flags}"), core, files)
}

fn run(line: &str, core: u32, files: &Path) -> Result<String> {
    let mut client = Command::new("taskset");
    client
        .current_dir(files)
        .args(["--cpu-list", &core.to_string()]);
    output(client.args(line.split(' ').map(|word| word.replace('\t', " "))))
}

fn of_wrk(summary: &str) -> Option<Replies> {
    let all = number_before(summary, " requests in ")?;
    let refused = match summary.split_once("Non-2xx or 3xx responses: ") {
        Some((_, rest)) => rest.lines().next()?.parse().ok()?,
        None => 0,
    };
    Some(Replies {
        served: all - refused,
        refused,
    })
}

fn of_h2load(summary: &str) -> Option<Replies> {
    Some(Replies {
        served: number_before(summary, " succeeded, ")?,
        refused: number_before(summary, " failed, ")?,
    })
}

fn number_before(text: &str, words: &str) -> Option<u64> {
    text.split_once(words)?
        .0
        .split_whitespace()
        .next_back()?
        .parse()
        .ok()
}

#[cfg(test)]
mod tests {
    use super::{Replies, of_h2load, of_wrk};

    #[test]
    fn refusals_do_not_count_as_forwarded_requests() {
        let replies = |served, refused| Some(Replies { served, refused });
        let summary = "Running\n  900 requests in 1.00s, 1MB read\n";
        assert_eq!(of_wrk(summary), replies(900, 0));
        let refusing = format!("{summary}  Non-2xx or 3xx responses: 100\nRequests/sec: 9\n");
        assert_eq!(of_wrk(&refusing), replies(800, 100));
        let summary = "requests: 9 total, 9 started, 9 done, 7 succeeded, 2 failed, 0 errored";
        assert_eq!(of_h2load(summary), replies(7, 2));
    }
}
