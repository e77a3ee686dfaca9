//! Real packets between two namespaces.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, TcpStream, UdpSocket};
use std::thread;
use std::time::Duration;

use super::{Netns, eventually};

const ATTEMPT_TIME: Duration = Duration::from_secs(2);
/// Many full-size segments, so that a path that drops large packets shows.
const STREAM_BYTES: usize = 256 << 10;

/// Sends a TCP stream and a UDP datagram from `client` to `address` in `server`, and has each echoed.
pub fn exchange(client: &Netns, server: &Netns, address: IpAddr) -> Result<(), String> {
    // Retried, because an IPv6 address cannot be used until duplicate detection is over.
    eventually(|| over_tcp(client, server, address)).map_err(|error| format!("TCP to {address}: {error}"))?;
    eventually(|| over_udp(client, server, address)).map_err(|error| format!("UDP to {address}: {error}"))
}

fn over_tcp(client: &Netns, server: &Netns, address: IpAddr) -> io::Result<()> {
    let listener = server.run(|| TcpListener::bind((address, 0)))?;
    let target = listener.local_addr()?;
    let near = client.run(|| TcpStream::connect_timeout(&target, ATTEMPT_TIME))?;
    // Something other than the listener may have answered, and then no connection ever arrives.
    listener.set_nonblocking(true)?;
    let (far, _) = eventually(|| listener.accept())?;
    send_stream(&near, &far)?;
    send_stream(&far, &near)
}

fn send_stream(mut from: &TcpStream, mut to: &TcpStream) -> io::Result<()> {
    from.set_write_timeout(Some(ATTEMPT_TIME))?;
    to.set_read_timeout(Some(ATTEMPT_TIME))?;
    thread::scope(|scope| {
        scope.spawn(move || from.write_all(&vec![0; STREAM_BYTES]));
        to.read_exact(&mut vec![0; STREAM_BYTES]).map_err(as_timeout)
    })
}

fn over_udp(client: &Netns, server: &Netns, address: IpAddr) -> io::Result<()> {
    let any = if address.is_ipv4() { IpAddr::from(Ipv4Addr::UNSPECIFIED) } else { Ipv6Addr::UNSPECIFIED.into() };
    let far = server.run(|| UdpSocket::bind((address, 0)))?;
    let near = client.run(|| UdpSocket::bind((any, 0)))?;
    far.set_read_timeout(Some(ATTEMPT_TIME))?;
    near.set_read_timeout(Some(ATTEMPT_TIME))?;
    let mut datagram = [0; 512];
    near.connect(far.local_addr()?)?;
    near.send(&datagram)?;
    let (_, sender) = far.recv_from(&mut datagram).map_err(as_timeout)?;
    far.send_to(&datagram, sender)?;
    near.recv(&mut datagram).map(drop).map_err(as_timeout)
}

/// A read that times out reports "resource temporarily unavailable", which would mislead.
fn as_timeout(error: io::Error) -> io::Error {
    if error.kind() == io::ErrorKind::WouldBlock { io::ErrorKind::TimedOut.into() } else { error }
}
