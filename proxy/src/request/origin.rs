//! Where a request came from, and whose word counts on that.

use std::net::{IpAddr, SocketAddr};

use http::HeaderMap;
use ipnet::IpNet;

use crate::credentials::Certificate;
use crate::transport::fields;

#[derive(Clone, Debug, Default)]
pub struct TrustedProxies(pub Vec<IpNet>);

impl TrustedProxies {
    pub fn contains(&self, address: IpAddr) -> bool {
        self.0.iter().any(|network| network.contains(&address))
    }
}

/// The far end of a connection. It lives as long as the connection, and is written nowhere.
pub struct Origin {
    pub peer: IpAddr,
    pub peer_text: String,
    pub via_trusted_proxy: bool,
    pub tls: bool,
    pub certificate: Certificate,
}

impl Origin {
    pub fn new(peer: IpAddr, tls: bool, trusted: &TrustedProxies) -> Self {
        Self {
            peer,
            peer_text: peer.to_string(),
            via_trusted_proxy: trusted.contains(peer),
            tls,
            certificate: Certificate::default(),
        }
    }

    /// The nearest hop that is not a trusted proxy. What stands further left is the client's to
    /// invent.
    pub fn client(&self, headers: &HeaderMap, trusted: &TrustedProxies) -> IpAddr {
        let mut client = self.peer;
        if self.via_trusted_proxy {
            for hop in fields::elements(headers, &fields::X_FORWARDED_FOR)
                .rev()
                .map_while(parse_hop)
            {
                client = hop;
                if !trusted.contains(hop) {
                    break;
                }
            }
        }
        client
    }
}

/// Some load balancers add the port.
fn parse_hop(hop: &[u8]) -> Option<IpAddr> {
    let hop = str::from_utf8(hop).ok()?;
    let with_port = || hop.parse::<SocketAddr>().map(|address| address.ip());
    Some(
        hop.trim_matches(['[', ']'])
            .parse()
            .or_else(|_| with_port())
            .ok()?
            .to_canonical(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_client_is_the_nearest_untrusted_hop() {
        let trusted = TrustedProxies(vec!["127.0.0.0/8".parse().unwrap()]);
        for (peer, chain, client) in [
            ("192.0.2.1", "198.51.100.1", "192.0.2.1"),
            ("127.0.0.1", "203.0.113.9, 198.51.100.1", "198.51.100.1"),
            ("127.0.0.1", "198.51.100.1:4711, 127.0.0.2", "198.51.100.1"),
            ("127.0.0.1", "[2001:db8::1]:443", "2001:db8::1"),
            ("127.0.0.1", "198.51.100.1, unknown", "127.0.0.1"),
        ] {
            let mut headers = HeaderMap::new();
            headers.insert("x-forwarded-for", chain.parse().unwrap());
            let origin = Origin::new(peer.parse().unwrap(), false, &trusted);
            assert_eq!(
                origin.client(&headers, &trusted).to_string(),
                client,
                "{chain}"
            );
        }
    }
}
