//! Full TLS handshakes that open as a browser's do, with AES-128 first and shares for X25519MLKEM768
//! and X25519.
//! The load generators at hand have an OpenSSL that knows no ML-KEM.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::{cipher_suite, default_provider, kx_group};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::cores::stay_on;

const CLIENTS: u64 = 8;
const EACH: u64 = 200;

/// Makes handshakes, each with one request, and returns how many.
pub fn make(to: SocketAddr, core: u32, files: &Path) -> Result<u64> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(files.join("tls.pem"))?)?;
    let provider = CryptoProvider {
        cipher_suites: vec![
            cipher_suite::TLS13_AES_128_GCM_SHA256,
            cipher_suite::TLS13_AES_256_GCM_SHA384,
            cipher_suite::TLS13_CHACHA20_POLY1305_SHA256,
        ],
        kx_groups: vec![
            kx_group::X25519MLKEM768,
            kx_group::X25519,
            kx_group::SECP256R1,
            kx_group::SECP384R1,
        ],
        ..default_provider()
    };
    let mut config = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.resumption = Resumption::disabled();
    let config = Arc::new(config);
    std::thread::scope(|scope| {
        let client = || {
            stay_on(core)?;
            (0..EACH).try_for_each(|_| visit(to, &config))
        };
        let clients: Vec<_> = (0..CLIENTS).map(|_| scope.spawn(client)).collect();
        (clients.into_iter())
            .try_for_each(|client| client.join().map_err(|_| anyhow!("a client panicked"))?)
    })?;
    Ok(CLIENTS * EACH)
}

fn visit(to: SocketAddr, config: &Arc<ClientConfig>) -> Result<()> {
    let socket = TcpStream::connect(to)?;
    socket.set_nodelay(true)?;
    let connection = ClientConnection::new(Arc::clone(config), "localhost".try_into()?)?;
    let mut stream = StreamOwned::new(connection, socket);
    stream.write_all(b"GET /items/7 HTTP/1.1\r\nHost: shop\r\nConnection: close\r\n\r\n")?;
    let mut reply = Vec::new();
    // Not every proxy says goodbye before it closes.
    let _ = stream.read_to_end(&mut reply);
    ensure!(reply.starts_with(b"HTTP/1.1 200"), "an unintended reply");
    Ok(())
}
