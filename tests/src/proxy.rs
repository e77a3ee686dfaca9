//! A TCP proxy that fails on request.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::{io, thread};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;

use crate::Host;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Everything passes.
    None,
    /// Connections are refused.
    Refuse,
    /// Connections are accepted, but nothing passes either way.
    Silent,
    /// Requests reach the server, and its replies are lost.
    SwallowReplies,
    /// Everything passes until a client has sent this text; then the fault becomes `SwallowReplies`. Not for TLS.
    SwallowRepliesFrom(String),
}

pub struct Proxy {
    address: SocketAddr,
    upstream: SocketAddr,
    fault: Arc<Mutex<Fault>>,
    server: Mutex<Option<Server>>,
    host: Host,
}

impl Proxy {
    /// Listens on the host's own address, so a certificate for a server on that host is valid for the proxy too.
    pub fn start(host: &Host, upstream: SocketAddr) -> Self {
        let fault = Arc::new(Mutex::new(Fault::None));
        let proxy = Self { address: host.unused_port(), upstream, fault, server: Mutex::new(None), host: host.clone() };
        proxy.set(Fault::None);
        proxy
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn fault(&self) -> Fault {
        self.fault.lock().unwrap().clone()
    }

    /// Applies to open connections too. They are closed by `Refuse`, and after a fault that may have lost some of their bytes.
    pub fn set(&self, fault: Fault) {
        let mut server = self.server.lock().unwrap();
        if fault == Fault::Refuse || matches!(self.fault(), Fault::Silent | Fault::SwallowReplies) {
            *server = None;
        }
        *self.fault.lock().unwrap() = fault.clone();
        if fault != Fault::Refuse {
            server.get_or_insert_with(|| {
                self.host.enter(|| Server::start(self.address, self.upstream, self.fault.clone()))
            });
        }
    }
}

struct Server {
    running: Option<(oneshot::Sender<()>, thread::JoinHandle<()>)>,
}

impl Server {
    fn start(address: SocketAddr, upstream: SocketAddr, fault: Arc<Mutex<Fault>>) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
        // A child that another test has just forked may hold the last listener for a moment.
        let listener = crate::wait_for("the proxy's port", || runtime.block_on(TcpListener::bind(address)).ok());
        runtime.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, upstream, fault.clone()));
            }
        });
        let (stop, stopped) = oneshot::channel();
        Self { running: Some((stop, thread::spawn(move || drop(runtime.block_on(stopped))))) }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

async fn relay(mut client: TcpStream, upstream: SocketAddr, fault: Arc<Mutex<Fault>>) -> io::Result<()> {
    let mut server = TcpStream::connect(upstream).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut request, mut reply, mut sent) = (vec![0; 16384], vec![0; 16384], Vec::new());
    loop {
        tokio::select! {
            length = client.read(&mut request) => match &request[..length?] {
                [] => return Ok(()),
                bytes if admits_request(&mut fault.lock().unwrap(), &mut sent, bytes) => server.write_all(bytes).await?,
                _ => {}
            },
            length = server.read(&mut reply) => {
                let bytes = &reply[..length?];
                let swallowed = matches!(*fault.lock().unwrap(), Fault::Silent | Fault::SwallowReplies);
                match (bytes, swallowed) {
                    ([], true) => return tokio::io::copy(&mut client, &mut tokio::io::sink()).await.map(drop),
                    ([], false) => return Ok(()),
                    (_, true) => {}
                    (_, false) => client.write_all(bytes).await?,
                }
            }
        }
    }
}

fn admits_request(fault: &mut Fault, sent: &mut Vec<u8>, bytes: &[u8]) -> bool {
    if let Fault::SwallowRepliesFrom(text) = fault {
        sent.extend_from_slice(bytes);
        if sent.windows(text.len()).any(|window| window == text.as_bytes()) {
            *fault = Fault::SwallowReplies;
        }
    }
    *fault != Fault::Silent
}
