//! The keys, credentials, bodies and scripts that the cases need.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::time::SystemTime;

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use serde_json::json;
use tempfile::TempDir;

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

const BLIND_POLICY: &str = "service: shop
version: 1
tokens:
  blind:
    issuer: issuer.example.com
    epochs: [{class: interactive, from: 2020-01-01T00:00:00Z, until: 2100-01-01T00:00:00Z, key: KEY}]
routes: [{name: send, match: {prefix: /send}, tokens: {accept: blind}}]
";

pub struct Files(TempDir);

impl Files {
    pub fn new(programs: &Programs) -> Result<Self> {
        let folder = TempDir::with_prefix("tidegate-loadtest-")?;
        let file = |name| folder.path().join(name);
        for (name, bytes) in BODIES {
            File::create(file(name))?.set_len(bytes)?;
        }
        fs::write(file("tenants.lua"), TENANTS)?;
        fs::write(file("browser.lua"), BROWSER)?;
        // An uncompressed gRPC message of two bytes.
        fs::write(file("call"), [0, 0, 0, 0, 2, 8, 1])?;
        let certificate = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 \
            -subj /CN=localhost -addext subjectAltName=DNS:localhost -out tls.pem -keyout tls.pem.key";
        let files = Self(folder);
        files.run("openssl", certificate)?;
        files.make_jwt()?;
        files.make_token(programs)?;
        Ok(files)
    }

    /// RS256, which is what most identity providers sign with.
    fn make_jwt(&self) -> Result<()> {
        self.run("openssl", "genrsa -out jwt.pem 2048")?;
        self.run("openssl", "rsa -in jwt.pem -pubout -out jwt.pub.pem")?;
        let modulus = self.run("openssl", "rsa -in jwt.pem -noout -modulus")?;
        let n = BASE64.encode(hex::decode(modulus.trim().trim_start_matches("Modulus="))?);
        let keys = json!({"keys": [{"kty": "RSA", "alg": "RS256", "n": n, "e": "AQAB"}]});
        fs::write(self.path().join("jwks.json"), keys.to_string())?;

        let exp = SystemTime::UNIX_EPOCH.elapsed()?.as_secs() + 3600;
        let parts = [
            json!({"alg": "RS256", "typ": "JWT"}),
            json!({"iss": "bench", "org": "acme", "exp": exp}),
        ];
        let signed = parts.map(|part| BASE64.encode(part.to_string())).join(".");
        fs::write(self.path().join("signed"), &signed)?;
        self.run(
            "openssl",
            "dgst -sha256 -sign jwt.pem -out signature signed",
        )?;
        let signature = BASE64.encode(fs::read(self.path().join("signature"))?);
        self.script(
            "jwt.lua",
            "Authorization",
            &format!("Bearer {signed}.{signature}"),
        )
    }

    fn make_token(&self, programs: &Programs) -> Result<()> {
        let tidegate = std::path::absolute(&programs.tidegate)?;
        self.run(&tidegate, "key generate --out token.pem")?;
        let issue = "token issue --key token.pem --service shop --class interactive --units 100000000 --ttl 1h";
        let key = self.run(&tidegate, "token issuer-key --out issuer.pem")?;
        let blind = BLIND_POLICY.replace("KEY", key.trim());
        fs::write(self.path().join("blind.yaml"), blind)?;
        self.script(
            "token.lua",
            "Tidegate-Token",
            self.run(&tidegate, issue)?.trim(),
        )
    }

    /// Makes wrk send a header.
    fn script(&self, name: &str, header: &str, value: &str) -> Result<()> {
        Ok(fs::write(
            self.path().join(name),
            format!("wrk.headers[{header:?}] = {value:?}"),
        )?)
    }

    fn run(&self, program: impl AsRef<OsStr>, arguments: &str) -> Result<String> {
        output(
            Command::new(program)
                .current_dir(self.path())
                .args(arguments.split_whitespace()),
        )
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }
}
