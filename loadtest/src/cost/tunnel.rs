//! WebSocket traffic as a proxy sees it: an upgrade, and then small frames both ways.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};

use super::cores::stay_on;

const UPGRADE: &str = "Connection: Upgrade\r\nUpgrade: websocket\r\n";
/// HAProxy checks that the second is the hash of the first.
const KEY: &str = "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n";
const ACCEPT: &str = "Sec-WebSocket-Accept: ICX+Yqv66kxgM0FcWaLWlFLwTAI=\r\n";
const SOCKETS: usize = 32;
const MESSAGES_EACH: usize = 1000;

/// A masked text frame of 58 bytes.
const FRAME: [u8; 64] = {
    let mut frame = [b'a'; 64];
    (frame[0], frame[1]) = (0x81, 0x80 | 58);
    frame
};

/// Serves for as long as the program runs.
pub fn start_echo(core: u32) -> Result<SocketAddr> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let address = listener.local_addr()?;
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            thread::spawn(move || echo(stream, core));
        }
    });
    Ok(address)
}

fn echo(mut stream: TcpStream, core: u32) -> io::Result<()> {
    stay_on(core)?;
    read_head(&stream)?;
    stream.write_all(
        format!("HTTP/1.1 101 Switching Protocols\r\n{UPGRADE}{ACCEPT}\r\n").as_bytes(),
    )?;
    let mut frame = FRAME;
    loop {
        stream.read_exact(&mut frame)?;
        stream.write_all(&frame)?;
    }
}

/// Returns how many messages came back.
pub fn exchange(to: SocketAddr, core: u32) -> Result<u64> {
    let client = thread::spawn(move || {
        stay_on(core)?;
        let mut sockets = (0..SOCKETS).map(|_| open(to)).collect::<Result<Vec<_>>>()?;
        for _ in 0..MESSAGES_EACH {
            sockets
                .iter_mut()
                .try_for_each(|socket| socket.write_all(&FRAME))?;
            sockets
                .iter_mut()
                .try_for_each(|socket| socket.read_exact(&mut [0; FRAME.len()]))?;
        }
        Ok((SOCKETS * MESSAGES_EACH) as u64)
    });
    client.join().map_err(|_| anyhow!("the client panicked"))?
}

fn open(to: SocketAddr) -> Result<TcpStream> {
    let mut socket = TcpStream::connect(to)?;
    socket.set_read_timeout(Some(Duration::from_secs(10)))?;
    socket
        .write_all(format!("GET /chat HTTP/1.1\r\nHost: {to}\r\n{UPGRADE}{KEY}\r\n").as_bytes())?;
    let head = read_head(&socket)?;
    ensure!(head.starts_with("HTTP/1.1 101"), "no upgrade:\n{head}");
    Ok(socket)
}

/// Neither side sends more until it has been answered, so nothing is read past the head.
fn read_head(stream: &TcpStream) -> io::Result<String> {
    let (mut reader, mut head) = (BufReader::new(stream), String::new());
    while reader.read_line(&mut head)? > "\r\n".len() {}
    Ok(head)
}
