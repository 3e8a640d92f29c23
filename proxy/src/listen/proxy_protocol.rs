//! The PROXY protocol, versions 1 and 2, by which a TCP load balancer names the client.

use std::net::IpAddr;

use bytes::{Buf, BytesMut};
use ppp::{HeaderResult, PartialResult, v1, v2};
use tokio::io::{AsyncRead, AsyncReadExt};

/// Version 2 allows 64 KiB. Load balancers send a few hundred bytes.
const MAX_HEADER_BYTES: usize = 4096;

#[derive(Debug)]
pub struct Invalid;

/// Takes the header off the stream, and leaves what followed it in `received`. `None` is the
/// balancer speaking for itself, as in a probe.
pub async fn read_source(
    stream: &mut (impl AsyncRead + Unpin),
    received: &mut BytesMut,
) -> Result<Option<IpAddr>, Invalid> {
    received.reserve(256);
    while received.len() < MAX_HEADER_BYTES {
        if stream.read_buf(received).await.map_err(|_| Invalid)? == 0 {
            break;
        }
        if let Some((length, source)) = parse(received)? {
            received.advance(length);
            return Ok(source.map(|source| source.to_canonical()));
        }
    }
    Err(Invalid)
}

/// The header's length and source, or `None` if more is needed.
fn parse(received: &[u8]) -> Result<Option<(usize, Option<IpAddr>)>, Invalid> {
    match HeaderResult::parse(received) {
        HeaderResult::V1(Ok(header)) => Ok(Some((
            header.header.len(),
            match header.addresses {
                v1::Addresses::Tcp4(ends) => Some(ends.source_address.into()),
                v1::Addresses::Tcp6(ends) => Some(ends.source_address.into()),
                v1::Addresses::Unknown => None,
            },
        ))),
        HeaderResult::V2(Ok(header)) => Ok(Some((
            header.len(),
            match (header.command, header.addresses) {
                (v2::Command::Proxy, v2::Addresses::IPv4(ends)) => Some(ends.source_address.into()),
                (v2::Command::Proxy, v2::Addresses::IPv6(ends)) => Some(ends.source_address.into()),
                _ => None,
            },
        ))),
        // The parser takes a line that is cut inside an address for a wrong one.
        _ if received.starts_with(b"PROXY ") && !received.contains(&b'\n') => Ok(None),
        other if other.is_incomplete() => Ok(None),
        _ => Err(Invalid),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_may_arrive_a_byte_at_a_time() {
        let text = b"PROXY TCP4 192.0.2.7 127.0.0.1 4711 80\r\n".to_vec();
        let binary =
            b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\xc0\0\x02\x07\x7f\0\0\x01\x12\x67\0\x50".to_vec();
        for header in [text, binary] {
            for cut in 1..header.len() {
                assert!(parse(&header[..cut]).unwrap().is_none(), "{cut}");
            }
            let followed = [&header[..], b"\x16\x03\x01\xff"].concat();
            assert_eq!(
                parse(&followed).unwrap(),
                Some((header.len(), "192.0.2.7".parse().ok()))
            );
        }
    }

    #[test]
    fn a_request_without_a_header_is_invalid() {
        assert!(parse(b"GET / HTTP/1.1\r\n\r\n").is_err());
    }
}
