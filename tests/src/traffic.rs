//! Traffic that shows whether a path carries full-size packets, and whether it ever drops one.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use nix::sys::socket;

use crate::{Daemon, Host, Inspect, wait_for, wait_until};

const PATIENCE: Duration = Duration::from_secs(30);

/// Sends back whatever comes to a port of the calling thread's namespace, by TCP or UDP, in either family.
pub struct Echo(Arc<(TcpListener, UdpSocket)>);

impl Echo {
    pub fn start(port: u16) -> Self {
        let any = (Ipv6Addr::UNSPECIFIED, port);
        let sockets = Arc::new((TcpListener::bind(any).unwrap(), UdpSocket::bind(any).unwrap()));
        let (for_tcp, for_udp) = (sockets.clone(), sockets.clone());
        thread::spawn(move || {
            for stream in for_tcp.0.incoming().map_while(Result::ok) {
                thread::spawn(move || std::io::copy(&mut &stream, &mut &stream));
            }
        });
        thread::spawn(move || {
            let mut datagram = [0; 2048];
            // Reading the sender of the empty result that a shutdown gives would panic.
            while for_udp.1.peek(&mut datagram).is_ok_and(|length| length > 0) {
                let (length, sender) = for_udp.1.recv_from(&mut datagram).unwrap();
                let _ = for_udp.1.send_to(&datagram[..length], sender);
            }
        });
        Self(sockets)
    }

    /// Waits until the calling thread can connect to `target`. Then a datagram that fills `mtu` must come back at the
    /// first attempt, before anything could learn of a smaller path, and after it a long stream.
    #[track_caller]
    pub fn assert_carries(target: SocketAddr, mtu: usize) {
        let connect = || TcpStream::connect_timeout(&target, Duration::from_secs(1)).ok();
        let stream = wait_for(&format!("a connection to {target}"), connect);

        let (any, headers): (IpAddr, _) =
            if target.is_ipv4() { (Ipv4Addr::UNSPECIFIED.into(), 28) } else { (Ipv6Addr::UNSPECIFIED.into(), 48) };
        let socket = UdpSocket::bind((any, 0)).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.connect(target).unwrap();
        socket.send(&vec![7; mtu - headers]).unwrap();
        assert_eq!(socket.recv(&mut [0; 2048]).map_err(|error| error.kind()), Ok(mtu - headers), "UDP to {target}");

        let (sent, mut returned): (Vec<_>, _) = ((0..=u8::MAX).cycle().take(1 << 16).collect(), Vec::new());
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        let outcome = thread::scope(|scope| {
            scope.spawn(|| (&stream).write_all(&sent).and_then(|()| stream.shutdown(Shutdown::Write)));
            (&stream).read_to_end(&mut returned)
        });
        assert!(returned == sent, "TCP to {target} returned {} bytes: {outcome:?}", returned.len());
    }
}

impl Drop for Echo {
    fn drop(&mut self) {
        for descriptor in [self.0.0.as_raw_fd(), self.0.1.as_raw_fd()] {
            let _ = socket::shutdown(descriptor, socket::Shutdown::Both);
        }
    }
}

/// A hundred pings a second.
pub struct SteadyPing {
    ping: Daemon,
    target: IpAddr,
}

impl SteadyPing {
    /// Returns once replies are coming. `source` is `host` or a pod on it.
    pub fn start(host: &Host, source: &impl Inspect, target: IpAddr) -> Self {
        let mut command = source.exec("ping".as_ref());
        command.args(["-n", "-i0.01", &target.to_string()]);
        let ping = Self { ping: host.spawn(command), target };
        ping.let_pass(1);
        ping
    }

    /// Waits for this many more replies.
    #[track_caller]
    pub fn let_pass(&self, count: usize) {
        let before = self.answered().len();
        wait_until(&format!("{} to answer pings", self.target), || self.answered().len() >= before + count);
    }

    /// Asserts that every ping sent until now was answered.
    #[track_caller]
    pub fn assert_nothing_lost(&self) {
        let (lost, sent) = self.lost();
        assert!(lost.is_empty(), "of {sent} pings to {}, these were lost: {lost:?}", self.target);
    }

    /// The longest run of pings that went unanswered until now, as the time that sending them took at the least.
    #[track_caller]
    pub fn longest_outage(&self) -> Duration {
        let (lost, _) = self.lost();
        let longest = lost.chunk_by(|ping, next| ping + 1 == *next).map(<[u32]>::len).max().unwrap_or(0);
        Duration::from_millis(10 * longest as u64)
    }

    /// Their numbers, and how many were sent.
    #[track_caller]
    fn lost(&self) -> (Vec<u32>, u32) {
        self.let_pass(1);
        let last = *self.answered().last().unwrap();
        // Replies may overtake each other.
        self.let_pass(10);
        let answered = self.answered();
        ((1..=last).filter(|number| !answered.contains(number)).collect(), last)
    }

    fn answered(&self) -> BTreeSet<u32> {
        let number = |line: &str| line.split_once("icmp_seq=")?.1.split_once(" ttl=")?.0.parse().ok();
        self.ping.log().lines().filter_map(number).collect()
    }
}
