//! TLS towards clients.

use std::path::PathBuf;
use std::sync::Arc;

use arc_swap::ArcSwap;
use miette::{IntoDiagnostic, Result, ensure};
use pingora_core::listeners::tls::Acceptor;
use rustls::ServerConfig;
use rustls::pki_types::ServerName;
use rustls::server::{ClientHello, ParsedCertificate, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;

use crate::transport::tls;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "TLS to clients")]
#[group(id = "client-tls")]
pub struct Options {
    /// A certificate chain. Repeat it for more: the client's server name picks one, else the first
    #[arg(
        long,
        env = "TIDEGATE_TLS_CERT",
        value_name = "FILE",
        value_delimiter = ','
    )]
    tls_cert: Vec<PathBuf>,

    /// Each certificate's key, in the same order
    #[arg(
        long,
        env = "TIDEGATE_TLS_KEY",
        value_name = "FILE",
        value_delimiter = ','
    )]
    tls_key: Vec<PathBuf>,

    /// Ask clients for a certificate from these authorities
    #[arg(long, env = "TIDEGATE_TLS_CLIENT_CA", value_name = "FILE")]
    tls_client_ca: Option<PathBuf>,

    /// Whether a client without a certificate is served [default: required]
    #[arg(long, env = "TIDEGATE_TLS_CLIENT_AUTH", value_name = "WHEN")]
    tls_client_auth: Option<ClientAuth>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum ClientAuth {
    Required,
    Optional,
}

impl Options {
    pub fn asks_for_certificates(&self) -> bool {
        self.tls_client_ca.is_some()
    }

    /// `None` if no certificate is configured.
    pub fn acceptor(&self) -> Result<Option<Arc<ArcSwap<Acceptor>>>> {
        ensure!(
            self.tls_cert.len() == self.tls_key.len(),
            "each --tls-cert needs one --tls-key"
        );
        ensure!(
            self.tls_client_auth.is_none() || self.tls_client_ca.is_some(),
            "--tls-client-auth needs --tls-client-ca"
        );
        if self.tls_cert.is_empty() {
            ensure!(
                self.tls_client_ca.is_none(),
                "--tls-client-ca needs --tls-cert and --tls-key"
            );
            return Ok(None);
        }
        let files = self
            .tls_cert
            .iter()
            .chain(&self.tls_key)
            .chain(&self.tls_client_ca);
        let options = self.clone();
        tls::keep_current(files.cloned().collect(), move || options.build()).map(Some)
    }

    fn build(&self) -> Result<Acceptor> {
        let pairs = self.tls_cert.iter().zip(&self.tls_key);
        let identities = pairs.map(|(chain, key)| tls::identity(chain, key));
        let by_name = ByName(identities.collect::<Result<_>>()?);
        let clients = match &self.tls_client_ca {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(file) => {
                let mut verifier = WebPkiClientVerifier::builder_with_provider(
                    tls::roots(file)?.into(),
                    tls::provider(),
                );
                if self.tls_client_auth == Some(ClientAuth::Optional) {
                    verifier = verifier.allow_unauthenticated();
                }
                verifier.build().into_diagnostic()?
            }
        };
        let mut config = ServerConfig::builder_with_provider(tls::provider())
            .with_safe_default_protocol_versions()
            .into_diagnostic()?
            .with_client_cert_verifier(clients)
            .with_cert_resolver(Arc::new(by_name));
        config.alpn_protocols = ["h2", "http/1.1", "http/1.0"].map(Vec::from).into();
        Ok(Acceptor::from_server_config(Arc::new(config)))
    }
}

/// Picks the first certificate that covers the name, wildcards included, and suits the client.
#[derive(Debug)]
struct ByName(Vec<Arc<CertifiedKey>>);

impl ResolvesServerCert for ByName {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let name = hello.server_name().filter(|_| self.0.len() > 1);
        let named = name
            .and_then(|name| ServerName::try_from(name).ok())
            .and_then(|name| {
                self.0.iter().find(|identity| {
                    let parsed = identity
                        .end_entity_cert()
                        .and_then(ParsedCertificate::try_from);
                    parsed.is_ok_and(|parsed| {
                        rustls::client::verify_server_name(&parsed, &name).is_ok()
                    }) && identity
                        .key
                        .choose_scheme(hello.signature_schemes())
                        .is_some()
                })
            });
        named.or(self.0.first()).cloned()
    }
}
