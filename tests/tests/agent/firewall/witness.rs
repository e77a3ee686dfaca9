//! A server that tells each client the address that it saw, and the clients that ask it.

use std::io::{ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use nix::sys::socket::{Shutdown, shutdown};

const PATIENCE: Duration = Duration::from_secs(20);

/// By TCP and UDP, in both families, in the namespace of the thread that starts it.
pub struct Witness(Arc<(TcpListener, UdpSocket)>);

impl Witness {
    pub fn start(port: u16) -> Self {
        let any = (Ipv6Addr::UNSPECIFIED, port);
        let sockets = Arc::new((TcpListener::bind(any).unwrap(), UdpSocket::bind(any).unwrap()));
        let (for_tcp, for_udp) = (sockets.clone(), sockets.clone());
        let testimony = |client: SocketAddr| SocketAddr::new(client.ip().to_canonical(), client.port()).to_string();
        thread::spawn(move || {
            while let Ok((mut stream, client)) = for_tcp.0.accept() {
                _ = stream.write_all(testimony(client).as_bytes());
            }
        });
        thread::spawn(move || {
            // Reading the sender of the empty result that a shutdown gives would panic.
            while for_udp.1.peek(&mut [0]).is_ok_and(|length| length > 0) {
                let (_, client) = for_udp.1.recv_from(&mut [0]).unwrap();
                _ = for_udp.1.send_to(testimony(client).as_bytes(), client);
            }
        });
        Self(sockets)
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        for descriptor in [self.0.0.as_raw_fd(), self.0.1.as_raw_fd()] {
            _ = shutdown(descriptor, Shutdown::Both);
        }
    }
}

/// The calling thread's address as a witness sees it, which must be the same by TCP and by one UDP datagram.
#[track_caller]
pub fn seen_by(address: IpAddr, port: u16) -> IpAddr {
    let (target, mut text) = (SocketAddr::new(address, port), String::new());
    let by_udp = Sender::to(target).ask(PATIENCE).unwrap_or_else(|| panic!("no answer by UDP from {target}"));
    let mut stream = TcpStream::connect_timeout(&target, PATIENCE).unwrap_or_else(|error| panic!("{target}: {error}"));
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.read_to_string(&mut text).unwrap();
    assert_eq!(text.parse::<SocketAddr>().unwrap().ip(), by_udp.ip(), "TCP and UDP to {target}");
    by_udp.ip()
}

pub fn is_refused(address: IpAddr, port: u16) -> bool {
    TcpStream::connect_timeout(&(address, port).into(), PATIENCE)
        .is_err_and(|it| it.kind() == ErrorKind::ConnectionRefused)
}

/// One UDP flow, which keeps its source port and so its conntrack entry.
pub struct Sender(pub UdpSocket);

impl Sender {
    pub fn to(target: SocketAddr) -> Self {
        let any: IpAddr = if target.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let socket = UdpSocket::bind((any, 0)).unwrap();
        socket.connect(target).unwrap();
        Self(socket)
    }

    /// Sends one datagram, and returns what the witness saw.
    pub fn ask(&self, patience: Duration) -> Option<SocketAddr> {
        self.0.take_error().unwrap();
        self.0.set_read_timeout(Some(patience)).unwrap();
        self.0.send(b"?").ok()?;
        let mut answer = [0; 64];
        let length = self.0.recv(&mut answer).ok()?;
        Some(str::from_utf8(&answer[..length]).unwrap().parse().unwrap())
    }

    pub fn is_answered(&self) -> bool {
        self.ask(PATIENCE).is_some()
    }

    pub fn is_answered_at_once(&self) -> bool {
        self.ask(Duration::from_millis(100)).is_some()
    }
}
