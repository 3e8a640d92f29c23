//! The keys, bodies and scripts that the cases need.

use std::fs::{self, File};
use std::path::{Path, PathBuf, absolute};
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use super::credentials::Issuer;
use crate::launch::{Programs, output};

const BODIES: [(&str, u64); 4] = [
    ("1KiB", 1 << 10),
    ("64KiB", 64 << 10),
    ("1MiB", 1 << 20),
    ("100MiB", 100 << 20),
];

/// For wrk: each request is from the next of 100,000 tenants.
const TENANTS: &str = r#"local requests, sent = {}, 0
function init()
  local plain = wrk.format(nil, nil, {["X-Tenant"] = "@"})
  for n = 0, 99999 do requests[n] = plain:gsub("@", "tenant-" .. n) end
end
function request()
  sent = sent + 1
  return requests[sent % 100000]
end
"#;

/// For wrk: a visitor's request for a page, by way of a load balancer that names the tenant.
const BROWSER: &str = r#"wrk.headers = {
  ["User-Agent"] = "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0",
  ["Accept"] = "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8",
  ["Accept-Language"] = "en-GB,en;q=0.5",
  ["Accept-Encoding"] = "gzip, deflate, br, zstd",
  ["Referer"] = "https://shop.example/shop/items?page=1",
  ["Cookie"] = "theme=dark; consent=1; session=" .. string.rep("0123456789abcdef", 16),
  ["Upgrade-Insecure-Requests"] = "1",
  ["Sec-Fetch-Dest"] = "document",
  ["Sec-Fetch-Mode"] = "navigate",
  ["Sec-Fetch-Site"] = "same-origin",
  ["Priority"] = "u=0, i",
  ["X-Tenant"] = "acme",
  ["X-Forwarded-For"] = "192.0.2.7",
  ["X-Forwarded-Proto"] = "https",
}
"#;

pub struct Files {
    folder: TempDir,
    tidegate: PathBuf,
}

impl Files {
    pub fn new(programs: &Programs) -> Result<Self> {
        let folder = TempDir::with_prefix("tidegate-loadtest-")?;
        let file = |name| folder.path().join(name);
        for (name, bytes) in BODIES {
            File::create(file(name))?.set_len(bytes)?;
        }
        fs::write(file("tenants.lua"), TENANTS)?;
        fs::write(file("browser.lua"), BROWSER)?;
        let anonymous = "wrk.headers['X-Tenant'] = nil";
        fs::write(file("visitor.lua"), format!("{BROWSER}{anonymous}"))?;
        // It has a pass's form, so its signature is checked.
        let pass = "wrk.headers.Cookie = wrk.headers.Cookie .. '; tidegate_pass=' .. ('A'):rep(46)";
        fs::write(file("pass.lua"), format!("{BROWSER}{anonymous}\n{pass}"))?;
        // An uncompressed gRPC message of two bytes.
        fs::write(file("call"), [0, 0, 0, 0, 2, 8, 1])?;
        let certificate = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 \
            -subj /CN=localhost -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE \
            -out tls.pem -keyout tls.pem.key";
        let tidegate = absolute(&programs.tidegate)?;
        let files = Self { folder, tidegate };
        files.sh(certificate)?;
        Issuer(&files).set_up()?;
        Ok(files)
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// A shell for `script` in this folder. `$TIDEGATE` is the program, and `$FILES` the folder.
    pub(super) fn shell(&self, script: &str) -> Command {
        let mut shell = Command::new("sh");
        shell.current_dir(self.path()).args(["-ec", script]);
        shell
            .env("TIDEGATE", &self.tidegate)
            .env("FILES", self.path());
        shell
    }

    /// What a script prints. It may call `tidegate` by that name.
    pub(super) fn sh(&self, lines: &str) -> Result<String> {
        output(&mut self.shell(&format!("tidegate() {{ \"$TIDEGATE\" \"$@\"; }}\n{lines}")))
    }
}
