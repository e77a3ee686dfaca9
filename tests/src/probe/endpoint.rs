//! Raw sockets in a pod or on a host. They see every port, and need no SCTP in the kernel.

use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;

use nix::sys::socket::{AddressFamily, SockFlag, SockType, SockaddrStorage, bind, setsockopt, socket, sockopt};

use super::packet::{self, Message};
use super::{Family, Flow, Protocol};
use crate::{Host, Pod};

/// One end of probes, with at most one address of each family.
pub struct Endpoint {
    pub name: String,
    pub addresses: Vec<IpAddr>,
    sockets: Vec<RawSocket>,
}

impl Endpoint {
    /// Its sockets keep the pod's namespace alive: drop it before [`Pod::destroy`].
    pub fn pod(pod: &Pod, addresses: &[IpAddr]) -> Self {
        let name = pod.kubernetes.as_ref().map_or(pod.netns.clone(), |(namespace, name)| format!("{namespace}/{name}"));
        pod.enter(|| Self::here(&name, addresses))
    }

    pub fn host(host: &Host, addresses: &[IpAddr]) -> Self {
        host.enter(|| Self::here(host.name(), addresses))
    }

    /// In the calling thread's namespace, which must have these addresses.
    pub fn here(name: &str, addresses: &[IpAddr]) -> Self {
        let open = |address: &IpAddr| Protocol::ALL.map(|protocol| RawSocket::open(*address, protocol));
        Self {
            name: name.to_owned(),
            addresses: addresses.to_vec(),
            sockets: addresses.iter().flat_map(open).collect(),
        }
    }

    #[track_caller]
    pub fn address(&self, family: Family) -> IpAddr {
        let found = self.addresses.iter().find(|address| Family::of(**address) == family);
        *found.unwrap_or_else(|| panic!("{} has no {family:?} address", self.name))
    }

    /// A connection to the other's own address.
    pub fn flow<'a>(&'a self, to: &'a Self, family: Family, protocol: Protocol, port: u16) -> Flow<'a> {
        Flow { from: self, to, protocol, dialled: (to.address(family), port).into() }
    }

    /// Whether TCP over IPv4 gets to that port and back.
    pub fn reaches(&self, to: &Self, port: u16) -> bool {
        self.flow(to, Family::V4, Protocol::Tcp, port).passes()
    }

    pub(super) fn socket(&self, family: Family, protocol: Protocol) -> &RawSocket {
        let address = self.address(family);
        self.sockets.iter().find(|socket| socket.address == address && socket.protocol == protocol).unwrap()
    }
}

pub(super) struct RawSocket {
    /// std's type has the calls that a raw socket needs.
    socket: UdpSocket,
    address: IpAddr,
    protocol: Protocol,
}

pub(super) struct Received {
    pub message: Message,
    pub from: SocketAddr,
    pub port: u16,
}

impl RawSocket {
    fn open(address: IpAddr, protocol: Protocol) -> Self {
        let family = if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };
        let flags = SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC;
        let socket = socket(family, SockType::Raw, flags, protocol.socket_protocol()).expect("a raw socket");
        setsockopt(&socket, sockopt::RcvBuf, &(1 << 20)).unwrap();
        bind(socket.as_raw_fd(), &SockaddrStorage::from(SocketAddr::new(address, 0)))
            .unwrap_or_else(|error| panic!("cannot bind to {address}: {error}"));
        Self { socket: socket.into(), address, protocol }
    }

    pub fn send(&self, port: u16, to: SocketAddr, message: Message) {
        let Some(packet) = packet::build(self.protocol, (self.address, port).into(), to, message) else { return };
        match self.socket.send_to(&packet, (to.ip(), 0)) {
            // That is how a host's own firewall drops a packet.
            Err(error) if error.kind() != ErrorKind::PermissionDenied => panic!("{} to {to}: {error}", self.address),
            _ => {}
        }
    }

    /// All that is waiting.
    pub fn receive(&self) -> Vec<Received> {
        let (mut buffer, mut all) = ([0; 96], Vec::new());
        while let Ok((length, sender)) = self.socket.recv_from(&mut buffer) {
            // Only IPv4 hands over its own header.
            let start = if self.address.is_ipv4() { usize::from(buffer[0] & 0xf) * 4 } else { 0 };
            if let Some(message) = packet::read(self.protocol, &buffer[start..length]) {
                let [source, port] = packet::ports(&buffer[start..]);
                all.push(Received { message, from: (sender.ip(), source).into(), port });
            }
        }
        all
    }
}
