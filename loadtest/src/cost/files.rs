//! The certificate, bodies and scripts that the cases need.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use crate::launch::output;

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

pub struct Files(TempDir);

impl Files {
    pub fn new() -> Result<Self> {
        let folder = TempDir::with_prefix("tidegate-loadtest-")?;
        let file = |name| folder.path().join(name);
        for (name, bytes) in BODIES {
            File::create(file(name))?.set_len(bytes)?;
        }
        fs::write(file("tenants.lua"), TENANTS)?;
        // An uncompressed gRPC message of two bytes.
        fs::write(file("call"), [0, 0, 0, 0, 2, 8, 1])?;
        let certificate = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 \
            -subj /CN=localhost -addext subjectAltName=DNS:localhost -out tls.pem -keyout tls.pem.key";
        let mut openssl = Command::new("openssl");
        output(
            openssl
                .current_dir(&folder)
                .args(certificate.split_whitespace()),
        )?;
        Ok(Self(folder))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }
}
