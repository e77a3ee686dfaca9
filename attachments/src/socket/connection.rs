use std::io;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use super::Request;
use super::message::{Reply, decode, encode};
use super::path::{REQUESTS, SocketPath};

const LONGEST_LINE: u64 = 16 << 10;
const BUFFER: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub enum SocketError {
    #[error("tortie-node is not listening at {path:?} ({source})")]
    Absent { path: PathBuf, source: io::Error },
    #[error("tortie-node refused: {0}")]
    Refused(String),
    #[error("the connection was closed before the answer")]
    Closed,
    #[error("the connection broke: {0}")]
    Broken(#[from] io::Error),
    #[error("a message is longer than {LONGEST_LINE} bytes")]
    TooLong,
    #[error("a message cannot be read: {0}")]
    Malformed(#[from] serde_json::Error),
    #[error("the other side speaks version {0} of the protocol; install the plugin and the agent from one release")]
    Version(u32),
}

/// Either end of a connection. Nothing here has a time-out: how long to wait is the caller's choice.
pub struct Connection {
    stream: BufReader<UnixStream>,
}

impl Connection {
    pub(super) fn new(stream: UnixStream) -> Self {
        Self { stream: BufReader::with_capacity(BUFFER, stream) }
    }

    /// Never waits. It succeeds with a frozen agent too, until that one's backlog is full.
    pub async fn open(state_dir: &Path) -> Result<Self, SocketError> {
        let connect = async { UnixStream::connect(&SocketPath::existing(state_dir, REQUESTS)?.path).await };
        connect.await.map(Self::new).map_err(|source| SocketError::Absent { path: state_dir.join(REQUESTS), source })
    }

    /// Sends the connection's one request, and waits for the agent's verdict.
    pub async fn ask(&mut self, request: &Request) -> Result<(), SocketError> {
        self.send(request).await?;
        self.verdict().await
    }

    pub async fn verdict(&mut self) -> Result<(), SocketError> {
        let reply: Reply = self.receive().await?.ok_or(SocketError::Closed)?;
        reply.error.map_or(Ok(()), |error| Err(SocketError::Refused(error)))
    }

    pub async fn reply(&mut self, verdict: Result<(), String>) -> Result<(), SocketError> {
        self.send(&Reply { error: verdict.err() }).await
    }

    /// `message` must serialise as an object.
    pub async fn send(&mut self, message: &impl Serialize) -> Result<(), SocketError> {
        Ok(self.stream.write_all(&encode(message)?).await?)
    }

    /// Gives `None` once the other side has hung up.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<Option<T>, SocketError> {
        let mut line = Vec::new();
        match (&mut self.stream).take(LONGEST_LINE).read_until(b'\n', &mut line).await? as u64 {
            0 => Ok(None),
            LONGEST_LINE => Err(SocketError::TooLong),
            _ => decode(&line).map(Some),
        }
    }

    /// Returns when the other side hangs up, and discards what it sends until then. Safe to cancel.
    pub async fn closed(&mut self) {
        while let Ok(length @ 1..) = self.stream.fill_buf().await.map(<[u8]>::len) {
            self.stream.consume(length);
        }
    }
}
