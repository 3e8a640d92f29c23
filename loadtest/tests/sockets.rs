//! The test origin and the driver, through the built program.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;

const HOUR_OF_WORK: &str = "X-Work: 3600000000\r\n";

fn loadtest() -> Command {
    Command::new(env!("CARGO_BIN_EXE_tidegate-loadtest"))
}

struct Origin {
    child: Child,
    address: String,
    scenario: NamedTempFile,
}

impl Origin {
    fn start(backend: &str) -> Self {
        let mut scenario = NamedTempFile::new().unwrap();
        write!(
            scenario,
            "name: test\nduration: 500ms\nscore: {{settle: 0s}}\nbackend: {{service_time: 1ms, {backend}}}\n\
             traffic: [{{name: key, path: /revoke, method: POST, body: 100KB, rate: 100/s, timeout: 60s}}]"
        )
        .unwrap();
        let mut command = loadtest();
        command
            .args(["origin", "--listen", "127.0.0.1:0"])
            .arg(scenario.path());
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(child.stderr.take().unwrap())
            .read_line(&mut line)
            .unwrap();
        let address = line.trim().strip_prefix("serving on ").expect(&line).into();
        Self {
            child,
            address,
            scenario,
        }
    }

    fn send(&self, path: &str, headers: &str) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        write!(
            stream,
            "GET {path} HTTP/1.1\r\nHost: test\r\nConnection: close\r\n{headers}\r\n"
        )
        .unwrap();
        stream
    }

    fn await_status(&self, expected: &str) {
        let began = Instant::now();
        loop {
            let mut reply = String::new();
            self.send("/origin/status", "")
                .read_to_string(&mut reply)
                .unwrap();
            if reply.contains(expected) {
                return;
            }
            assert!(
                began.elapsed() < Duration::from_secs(60),
                "{reply} lacks {expected}"
            );
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// The cells of the table's only row: class, tenant (two), sent, success, refused, timed out, failed.
    fn driven_row(&self) -> Vec<String> {
        let output = loadtest()
            .args(["drive", "--to", &self.address])
            .arg(self.scenario.path())
            .output()
            .unwrap();
        let table = String::from_utf8(output.stdout).unwrap();
        let row = table
            .lines()
            .find(|line| line.contains("key (anonymous)"))
            .expect(&table);
        row.split_whitespace().map(Into::into).collect()
    }
}

impl Drop for Origin {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[test]
fn the_origin_works_on_for_clients_that_have_left() {
    let origin = Origin::start("workers: 2");
    for held in 1..=5 {
        let client = origin.send("/", HOUR_OF_WORK);
        origin.await_status(&format!(r#"{{"held":{held},"peak":{held}}}"#));
        drop(client);
    }
}

#[test]
fn a_stream_stops_when_its_client_leaves() {
    let origin = Origin::start("workers: 2, stream_after: 0%");
    let mut client = origin.send("/", HOUR_OF_WORK);
    client.read_exact(&mut [0; 12]).unwrap();
    origin.await_status(r#"{"held":1,"peak":1}"#);
    drop(client);
    origin.await_status(r#"{"held":0,"peak":1}"#);
}

#[test]
fn the_driver_tells_served_from_refused_from_failed() {
    for backend in ["workers: 8", "workers: 8, stream_after: 10%"] {
        let row = Origin::start(backend).driven_row();
        assert_eq!(row[0], "critical_security");
        assert_eq!(row[4..8], ["100.0%", "0", "0", "0"]);
    }
    let row = Origin::start("workers: 8, changes: [{at: 0s, fault: busy}]").driven_row();
    assert_eq!(row[4..8], ["0.0%", &row[3], "0", "0"]);
    let row = Origin::start("workers: 8, changes: [{at: 0s, fault: error}]").driven_row();
    assert_eq!(row[4..8], ["0.0%", "0", "0", &row[3]]);
}
