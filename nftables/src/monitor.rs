//! Notices what others change in the ruleset.

use std::io;

use socket2::{SockFilter, SockRef};

use tokio::io::unix::AsyncFd;

use crate::Error;
use crate::message::Message;
use crate::socket::{OUR_PORTS, Socket};
use crate::uapi::{self, message};

/// Room for the news of several thousand of kube-proxy's rules. It is used only until they are read.
const BACKLOG_BYTES: usize = 2 << 20;

type Concern = Box<dyn Fn(u8, &str) -> bool + Send + Sync>;

pub struct Monitor {
    socket: AsyncFd<Socket>,
    concerns: Concern,
    touched: bool,
}

impl Monitor {
    /// Listens for other programs' changes to the tables that `concerns` picks by family and name.
    pub(crate) fn open(concerns: impl Fn(u8, &str) -> bool + Send + Sync + 'static) -> Result<Self, Error> {
        let socket = Socket::open()?;
        let listen = || {
            SockRef::from(&socket).attach_filter(&not_ours())?;
            socket.subscribe(libc::NFNLGRP_NFTABLES, BACKLOG_BYTES)?;
            socket.into_async()
        };
        let socket = listen().map_err(Error::during("listen for changes to the nftables ruleset"))?;
        Ok(Self { socket, concerns: Box::new(concerns), touched: false })
    }

    /// Returns once someone else has made a change, or so many that some went unseen. Nothing is lost if it is cancelled.
    pub async fn tampered(&mut self) {
        loop {
            let Ok(mut ready) = self.socket.readable().await else { return std::future::pending().await };
            let (concerns, touched) = (&self.concerns, &mut self.touched);
            let is_news = |news: Message| {
                news.kind() & 0xff != message::NEWGEN && concerns(news.family(), news.attributes().text(uapi::TABLE))
            };
            match ready.get_inner().receive(|news| *touched |= is_news(news)) {
                Ok(()) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    ready.clear_ready();
                    if std::mem::take(touched) {
                        return;
                    }
                }
                Err(_) => *touched = true,
            }
            tokio::task::coop::consume_budget().await;
        }
    }
}

/// A socket filter that drops the news of our own batches, to any table, which could otherwise fill the backlog.
fn not_ours() -> [SockFilter; 5] {
    const SENDER_OFFSET: u32 = 12;
    let instruction = |code: u32, skip_if_false, operand| SockFilter::new(code as u16, 0, skip_if_false, operand);
    [
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, SENDER_OFFSET),
        instruction(libc::BPF_ALU | libc::BPF_AND | libc::BPF_K, 0, 0xffff_0000u32.to_be()),
        instruction(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, OUR_PORTS.to_be()),
        instruction(libc::BPF_RET | libc::BPF_K, 0, 0),
        instruction(libc::BPF_RET | libc::BPF_K, 0, u32::MAX),
    ]
}
