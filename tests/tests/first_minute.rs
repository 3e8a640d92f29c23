//! What a new user runs first. `make test-packages` watches a whole demo.

use std::fs;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use tidegate_tests::{Origin, Raw, Workdir, soon};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpStream;

#[tokio::test]
async fn the_version_names_a_commit() {
    let version = Workdir::empty().ok("--version").await;
    let start = concat!("tidegate ", env!("CARGO_PKG_VERSION"), " (");
    let commit = version.strip_prefix(start).unwrap().strip_suffix(")\n");
    let is_hash = |it: &str| it.len() == 12 && it.bytes().all(|byte| byte.is_ascii_hexdigit());
    let has_repository = fs::exists(concat!(env!("CARGO_MANIFEST_DIR"), "/../.git")).unwrap();
    let is_named = |it| is_hash(it) || (!has_repository && it == "unknown");
    assert!(commit.is_some_and(is_named), "{version}");
}

#[tokio::test]
async fn each_command_has_a_man_page_with_its_flags() {
    let dir = Workdir::empty();
    dir.ok("man pages/man1").await;
    assert!(dir.read("pages/man1/tidegate.1").contains("demo"));
    assert!(dir.read("pages/man1/tidegate-run.1").contains("upstream"));
    assert!((dir.read("pages/man1/tidegate-policy-sign.1")).contains("bump"));
}

#[tokio::test]
async fn the_demo_shows_a_dashboard_and_leaves_nothing_behind() {
    for signal in [
        Signal::INT,
        Signal::TERM,
        Signal::HUP,
        Signal::QUIT,
        Signal::KILL,
    ] {
        // A real gate's settings, which would stop the demo's from starting.
        let dir = Workdir::empty().with_variable("TIDEGATE_CONFIG", "missing.yaml");
        let mut command = dir.command("demo");
        command.env("TMPDIR", dir.folder()).stdout(Stdio::piped());
        let mut demo = command.spawn().unwrap();
        let mut lines = BufReader::new(demo.stdout.take().unwrap()).lines();
        let admin = loop {
            let line = soon("a line", lines.next_line()).await.unwrap().unwrap();
            if let Some((_, url)) = line.split_once("http://") {
                break url.trim_end_matches('/').to_owned();
            }
        };
        let mut browser = Raw::new(TcpStream::connect(&admin).await.unwrap());
        let get = format!("GET / HTTP/1.1\nHost: {admin}\n\n");
        browser.send(&get).await.expect(200).await;

        let pid = Pid::from_raw(demo.id().unwrap().cast_signed()).unwrap();
        kill_process(pid, signal).unwrap();
        let status = soon("its end", demo.wait()).await.unwrap();
        // This returns once the gate has ended too.
        assert!(browser.rest().await.contains("Tidegate"));
        let files = fs::read_dir(dir.folder()).unwrap().count();
        assert!(signal == Signal::KILL || (status.success() && files == 0));
    }
}

#[tokio::test]
async fn the_demo_names_a_dashboard_address_that_is_taken() {
    let taken = Origin::start().await.address;
    let (line, said) = (
        format!("demo --admin {taken}"),
        format!("listen on {taken}"),
    );
    Workdir::empty().fails(&line, &said).await;
}
