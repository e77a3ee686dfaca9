//! Lets a plugin on the throwaway host reach named TCP servers, at the addresses that they have outside.

use std::io;
use std::net::{SocketAddr, TcpListener};

use anyhow::Context;
use tokio::net::TcpStream;
use tokio::sync::oneshot::Receiver;

use crate::kernel::Netns;

/// Takes each server's place on the calling thread's host.
pub fn listen(host: &Netns, servers: &[SocketAddr]) -> anyhow::Result<Vec<TcpListener>> {
    let listen = |server: &SocketAddr| {
        if !server.ip().is_loopback() {
            host.add_address(host.state()?.link("lo").ok_or(io::ErrorKind::NotFound)?, server.ip().into())?;
        }
        let listener = TcpListener::bind(server)?;
        listener.set_nonblocking(true)?;
        io::Result::Ok(listener)
    };
    servers.iter().map(|server| listen(server).with_context(|| format!("cannot forward {server}"))).collect()
}

/// Joins what the listeners accept to the same addresses in the calling thread's namespace, until `finished` closes.
pub fn relay(listeners: Receiver<Vec<TcpListener>>, finished: Receiver<()>) -> io::Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
        for listener in listeners.await.unwrap_or_default() {
            let listener = tokio::net::TcpListener::from_std(listener)?;
            tokio::spawn(async move {
                while let Ok((inside, _)) = listener.accept().await {
                    tokio::spawn(join(inside));
                }
            });
        }
        let _ = finished.await;
        Ok(())
    })
}

/// On failure the plugin sees its connection close, and reports that itself.
async fn join(mut inside: TcpStream) -> io::Result<()> {
    let mut outside = TcpStream::connect(inside.local_addr()?).await?;
    inside.set_nodelay(true)?;
    outside.set_nodelay(true)?;
    tokio::io::copy_bidirectional(&mut inside, &mut outside).await.map(drop)
}
