//! A relay to the datastore that meddles with a call's nth message. It counts what it reads, so it works under TLS.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use crate::scene::*;

/// How long a server is given to act on a message whose reply nobody will read.
pub const GRACE: Duration = Duration::from_millis(60);

#[derive(Clone, Copy)]
pub enum Meddling {
    /// The message arrives, and the connection breaks before its reply.
    Cut,
    /// It and those after it wait for [`Gate::deliver`], however long their sender has been dead.
    Hold,
}

pub struct Gate {
    address: SocketAddr,
    hub: Host,
    state: Arc<State>,
}

struct State {
    meddling: Meddling,
    nth: usize,
    seen: AtomicUsize,
    replies: Arc<AtomicUsize>,
    closed: AtomicBool,
    held: Mutex<Vec<(TcpStream, Vec<u8>)>>,
}

impl Gate {
    pub fn start(site: &Site, meddling: Meddling, nth: usize) -> Self {
        let upstream = if site.datastore == Datastore::Etcd { site.etcd().address(0) } else { site.api().address() };
        let (hub, address) = (site.hub().clone(), site.hub().unused_port());
        let (seen, replies, closed, held) = Default::default();
        let state = Arc::new(State { meddling, nth, seen, replies, closed, held });
        let shared = state.clone();
        hub.enter(|| {
            let listener = TcpListener::bind(address).unwrap();
            thread::spawn(move || {
                for client in listener.incoming().flatten().take_while(|_| !shared.closed.load(SeqCst)) {
                    let state = shared.clone();
                    thread::spawn(move || state.relay(&client, &TcpStream::connect(upstream)?));
                }
            });
        });
        Self { address, hub, state }
    }

    /// The scene's config, led through the gate.
    pub fn config(&self, scene: &Scene) -> Value {
        scene.with(detour(scene, self.address))
    }

    pub fn has_meddled(&self) -> bool {
        self.state.seen.load(SeqCst) > self.state.nth
    }

    /// The server has `grace` between any two parts of its answer. It abandons a request whose connection ends.
    pub fn deliver(&self, grace: Duration) {
        let held = std::mem::take(&mut *self.state.held.lock().unwrap());
        let replies = || self.state.replies.load(SeqCst);
        let before = replies();
        for (server, message) in &held {
            let _ = (&*server).write_all(message);
        }
        // Until the server has answered and fallen silent. A bare acknowledgement gets no answer.
        for _ in 0..if held.is_empty() { 0 } else { 8 } {
            let so_far = replies();
            thread::sleep(grace);
            if so_far > before && replies() == so_far {
                break;
            }
        }
        held.iter().for_each(|(server, _)| _ = server.shutdown(Shutdown::Both));
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.state.closed.store(true, SeqCst);
        // Wakes the listener, so that it sees that.
        let _ = self.hub.enter(|| TcpStream::connect(self.address));
    }
}

impl State {
    fn relay(&self, mut client: &TcpStream, mut server: &TcpStream) -> io::Result<()> {
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let (mut replies, mut to_client) = (server.try_clone()?, client.try_clone()?);
        let count = self.replies.clone();
        thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(length @ 1..) = replies.read(&mut buffer) {
                count.fetch_add(1, SeqCst);
                let _ = to_client.write_all(&buffer[..length]);
            }
        });
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = client.read(&mut buffer) {
            let (message, number) = (&buffer[..length], self.seen.fetch_add(1, SeqCst));
            match self.meddling {
                Meddling::Hold if number >= self.nth => {
                    self.held.lock().unwrap().push((server.try_clone()?, message.to_vec()));
                }
                Meddling::Cut if number == self.nth => {
                    client.shutdown(Shutdown::Both)?;
                    server.write_all(message)?;
                    thread::sleep(GRACE);
                    break;
                }
                _ => server.write_all(message)?,
            }
        }
        if self.held.lock().unwrap().is_empty() { server.shutdown(Shutdown::Both) } else { Ok(()) }
    }
}

/// The patch that leads a config to its datastore by way of this address.
pub fn detour(site: &Site, address: SocketAddr) -> Value {
    match site.datastore {
        Datastore::Etcd => json!({"etcd_endpoints": format!("http://{address}")}),
        _ => json!({"kubernetes": {"k8s_api_root": format!("https://{address}")}}),
    }
}
