//! Certificates and keys from PEM files, kept current while the gate runs.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use miette::{Context, IntoDiagnostic, Result, ensure};
use rustls::RootCertStore;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

/// Comparing contents sees every kind of change alike: in place, a rename, a swapped symlink.
const REREAD_EVERY: Duration = Duration::from_secs(1);

/// Named wherever it is needed, so that a dependency which brings a second one changes nothing.
#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but is the provider that Pingora links"
)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let chain: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .into_diagnostic()
        .wrap_err_with(|| format!("cannot read certificates from {}", path.display()))?;
    ensure!(
        !chain.is_empty(),
        "{} holds no PEM certificate",
        path.display()
    );
    Ok(chain)
}

pub fn roots(path: &Path) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(path)? {
        roots
            .add(certificate)
            .into_diagnostic()
            .wrap_err_with(|| format!("{} holds an unusable certificate", path.display()))?;
    }
    Ok(roots)
}

pub fn identity(chain: &Path, key: &Path) -> Result<Arc<CertifiedKey>> {
    let secret = PrivateKeyDer::from_pem_file(key)
        .into_diagnostic()
        .wrap_err_with(|| format!("cannot read a private key from {}", key.display()))?;
    CertifiedKey::from_der(certificates(chain)?, secret, &provider())
        .map(Arc::new)
        .into_diagnostic()
        .wrap_err_with(|| format!("{} is not the key of {}", key.display(), chain.display()))
}

/// Builds a value from `files` now, and again whenever one of them changes.
///
/// A change that does not build, such as a new certificate whose key has not arrived yet, leaves
/// the last good value in force.
pub fn keep_current<T: Send + Sync + 'static>(
    files: Vec<PathBuf>,
    build: impl Fn() -> Result<T> + Send + 'static,
) -> Result<Arc<ArcSwap<T>>> {
    let is_fixed = files.is_empty();
    let read = move || -> Vec<_> { files.iter().map(|file| std::fs::read(file).ok()).collect() };
    let mut seen = read();
    let current = Arc::new(ArcSwap::from_pointee(build()?));
    if is_fixed {
        return Ok(current);
    }
    let shared = Arc::clone(&current);
    let watch = move || {
        loop {
            std::thread::sleep(REREAD_EVERY);
            let contents = read();
            if contents == seen {
                continue;
            }
            seen = contents;
            let result = match build() {
                Ok(value) => {
                    shared.store(Arc::new(value));
                    tracing::info!("reloaded the TLS files");
                    "accepted"
                }
                Err(error) => {
                    tracing::warn!("keeping the TLS files already in use: {error}");
                    "refused"
                }
            };
            metrics::counter!("tidegate_tls_reloads_total", "result" => result).increment(1);
        }
    };
    let thread = std::thread::Builder::new().name("tls-reload".into());
    thread.spawn(watch).into_diagnostic()?;
    Ok(current)
}
