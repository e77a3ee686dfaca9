//! The kernel's own SCTP, whose handshake and checksums a NAT can break.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener, TcpStream};
use std::os::fd::{AsRawFd, OwnedFd};

use nix::sys::socket::{self, AddressFamily, Backlog, SockFlag, SockProtocol, SockType, SockaddrIn};
use serde_json::json;
use tortie_tests::Subnet;

use crate::world::World;

pub fn a_host_port_takes_associations(world: &World) {
    let node = &world.members[0].node;
    let (pod, mapping) = (node.sandbox(), json!({"hostPort": 3868, "containerPort": 38, "protocol": "sctp"}));
    node.add(&world.config(json!({"runtimeConfig": {"portMappings": [mapping]}})), &pod).ok();
    let listener = pod.enter(|| listen(38));

    let host_port = SocketAddrV4::new(node.address(), 3868);
    let outside = world.network.join("outside", Subnet::Outside);
    let clients = [
        outside.enter(|| connect(host_port)),
        world.members[2].pod.enter(|| connect(host_port)),
        pod.enter(|| connect(host_port)),
    ];
    for (number, mut client) in (0..).zip(clients) {
        let (mut server, mut received) = (listener.accept().unwrap().0, [0; 4000]);
        server.write_all(&[number; 4000]).unwrap();
        client.read_exact(&mut received).unwrap();
        assert_eq!(received, [number; 4000]);
    }
}

/// In its one-to-one style, an SCTP socket takes the calls of a TCP one.
fn new_socket() -> OwnedFd {
    socket::socket(AddressFamily::Inet, SockType::Stream, SockFlag::SOCK_CLOEXEC, SockProtocol::Sctp).unwrap()
}

fn listen(port: u16) -> TcpListener {
    let socket = new_socket();
    socket::bind(socket.as_raw_fd(), &SockaddrIn::from(SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, port))).unwrap();
    socket::listen(&socket, Backlog::MAXCONN).unwrap();
    socket.into()
}

fn connect(target: SocketAddrV4) -> TcpStream {
    let stream = TcpStream::from(new_socket());
    let patience = Some(std::time::Duration::from_secs(30));
    stream.set_write_timeout(patience).and_then(|()| stream.set_read_timeout(patience)).unwrap();
    socket::connect(stream.as_raw_fd(), &SockaddrIn::from(target)).unwrap();
    stream
}
