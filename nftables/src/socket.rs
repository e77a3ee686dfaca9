//! A netfilter socket. The kernel does a request's work inside `send`, so a reply is never waited for.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};

use nix::sys::socket::{MsgFlags, recv, setsockopt, sockopt};
use rtnetlink::sys;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::Error;
use crate::message::{Header, Message, Writer};

/// The most that the kernel puts in one datagram.
const DATAGRAM: usize = 32 * 1024;
/// What fits a socket's send buffer on any host.
const SMALL_BATCH: usize = 4096;

/// The high half of all our sockets' addresses, which the kernel puts on the news of each change.
pub const OUR_PORTS: u32 = 0x746f_0000;

pub struct Socket {
    inner: sys::Socket,
}

impl Socket {
    pub fn open() -> Result<Self, Error> {
        let open = || {
            let mut inner = sys::Socket::new(sys::protocols::NETLINK_NETFILTER)?;
            if !(OUR_PORTS..OUR_PORTS + 256).any(|port| inner.bind(&sys::SocketAddr::new(port, 0)).is_ok()) {
                // Our changes then merely look like another's.
                inner.bind_auto()?;
            }
            inner.set_non_blocking(true)?;
            inner.set_cap_ack(true)?;
            Ok(Self { inner })
        };
        open().map_err(Error::during("open a netfilter socket"))
    }

    pub fn subscribe(&self, group: i32, backlog_bytes: usize) -> io::Result<()> {
        // Only the host's root may pass the host's limit. Others get as much as that allows.
        setsockopt(self, sockopt::RcvBufForce, &backlog_bytes)
            .or_else(|_| setsockopt(self, sockopt::RcvBuf, &backlog_bytes))?;
        self.inner.add_membership(group as u32)
    }

    /// Call it inside a tokio runtime.
    #[expect(unsafe_code)]
    pub fn into_async(self) -> io::Result<AsyncFd<Self>> {
        // SAFETY: a `Socket` owns its descriptor, and gives the same one until it is dropped.
        Ok(unsafe { AsyncFd::register_with_interest(self, Interest::READABLE) }?)
    }

    pub fn send(&self, messages: &Writer) -> io::Result<()> {
        let size = messages.0.len();
        if size > SMALL_BATCH {
            setsockopt(self, sockopt::SndBufForce, &size).or_else(|_| setsockopt(self, sockopt::SndBuf, &size))?;
        }
        self.inner.send(&messages.0, 0).map(drop)
    }

    /// Reads one datagram, or fails with `WouldBlock`.
    pub fn receive(&self, mut each: impl FnMut(Message)) -> io::Result<()> {
        let mut buffer = [0; DATAGRAM];
        let length = recv(self.as_raw_fd(), &mut buffer, MsgFlags::empty())?;
        Message::all_in(&buffer[..length]).for_each(&mut each);
        Ok(())
    }

    /// Sends messages that are answered only if they fail. Returns the sequence number and error of each that did.
    pub fn execute(&self, messages: &Writer) -> io::Result<Vec<(u32, io::Error)>> {
        self.send(messages)?;
        let (mut failures, mut overflow) = (Vec::new(), None);
        loop {
            let received = self.receive(|message| {
                let failure = message.outcome().filter(|code| *code != 0);
                failures.extend(failure.map(|code| (message.sequence(), io::Error::from_raw_os_error(code))));
            });
            match received {
                Ok(()) => {}
                Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => overflow = Some(error),
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
                Err(_) => return overflow.filter(|_| failures.is_empty()).map_or(Ok(failures), Err),
            }
        }
    }

    /// Lists something. Returns false if the ruleset changed meanwhile, so that items may have been missed.
    pub fn dump(&self, header: Header, body: impl FnOnce(&mut Writer), each: impl FnMut(Message)) -> io::Result<bool> {
        self.send(Writer::default().message(header.with_flags(libc::NLM_F_DUMP), body))?;
        self.read_reply(each)
    }

    /// Asks for one thing.
    pub fn get(&self, header: Header, body: impl FnOnce(&mut Writer), each: impl FnMut(Message)) -> io::Result<()> {
        self.send(Writer::default().message(header.with_flags(libc::NLM_F_ACK), body))?;
        self.read_reply(each).map(drop)
    }

    fn read_reply(&self, mut each: impl FnMut(Message)) -> io::Result<bool> {
        let (mut outcome, mut consistent) = (None, true);
        loop {
            self.receive(|message| {
                consistent &= !message.has_flag(libc::NLM_F_DUMP_INTR);
                match message.outcome() {
                    None => each(message),
                    ended => outcome = ended,
                }
            })?;
            match outcome {
                None => {}
                Some(0) => return Ok(consistent),
                Some(code) => return Err(io::Error::from_raw_os_error(code)),
            }
        }
    }

    /// Like [`Self::dump`], but starts again until nothing was missed.
    pub fn list<T>(
        &self,
        header: Header,
        body: impl Fn(&mut Writer),
        parse: impl Fn(Message) -> Option<T>,
    ) -> io::Result<Vec<T>> {
        for _ in 0..10 {
            let mut items = Vec::new();
            if self.dump(header, &body, |message| items.extend(parse(message)))? {
                return Ok(items);
            }
        }
        Err(io::Error::other("the ruleset changed each time that it was read"))
    }
}

impl AsRawFd for Socket {
    fn as_raw_fd(&self) -> RawFd {
        self.inner.as_raw_fd()
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inner.as_fd()
    }
}
