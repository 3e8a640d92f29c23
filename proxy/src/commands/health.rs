//! `tidegate health`: the health check of an image that has no shell and no other client.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use miette::{ensure, miette};

use super::output;
use crate::config::address::Place;

const TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The gate's admin listener
    #[arg(
        long,
        env = "TIDEGATE_ADMIN",
        value_name = "ADDR",
        default_value = "127.0.0.1:9180"
    )]
    admin: Place,
}

pub fn run(Args { admin }: &Args) -> miette::Result<()> {
    let line =
        status_line(admin).map_err(|error| miette!("no gate answers at {admin}: {error}"))?;
    ensure!(
        line.starts_with("HTTP/1.1 200 "),
        "the gate at {admin} is not ready: {:?}",
        line.trim()
    );
    output::line("Ready")
}

fn status_line(admin: &Place) -> io::Result<String> {
    match admin {
        // Connecting to the unspecified address reaches this host.
        Place::Tcp(address) => {
            let stream = TcpStream::connect_timeout(address, TIMEOUT)?;
            stream.set_read_timeout(Some(TIMEOUT))?;
            ask(stream)
        }
        Place::Unix(path) => {
            let stream = UnixStream::connect(path)?;
            stream.set_read_timeout(Some(TIMEOUT))?;
            ask(stream)
        }
    }
}

fn ask(mut stream: impl Read + Write) -> io::Result<String> {
    stream.write_all(b"GET /readyz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")?;
    let mut line = String::new();
    BufReader::new(stream.take(256)).read_line(&mut line)?;
    Ok(line)
}
