//! A reply that goes on and on, read a line at a time.

use std::time::Duration;

use bytes::{Buf, Bytes};
use http::Version;
use http_body_util::BodyExt;
use kube::client::Body;

use crate::text;

/// Twice the largest request that the server accepts.
const LONGEST_LINE: usize = 6 << 20;
/// The room that is kept between lines.
const USUAL_LINE: usize = 32 << 10;

/// Why there is no further line.
pub enum Stop {
    Ended,
    Silent,
    Broken(String),
}

pub struct Lines {
    body: Body,
    unread: Bytes,
    line: Vec<u8>,
    longest_silence: Duration,
}

impl Lines {
    pub fn new(body: Body, version: Version) -> Self {
        // HTTP/2 has pings to find a dead connection, and the server sends a bookmark every minute. Without pings, the
        // only way to tell is to ask again.
        let longest_silence = Duration::from_secs(if version == Version::HTTP_2 { 90 } else { 15 });
        Self { body, unread: Bytes::new(), line: Vec::new(), longest_silence }
    }

    pub async fn next(&mut self) -> Result<&[u8], Stop> {
        self.line.clear();
        self.line.shrink_to(USUAL_LINE);
        loop {
            let end = self.unread.iter().position(|byte| *byte == b'\n');
            let taken = end.map_or(self.unread.len(), |end| end + 1);
            self.line.extend_from_slice(&self.unread[..taken]);
            self.unread.advance(taken);
            if end.is_some() {
                return Ok(&self.line);
            }
            if self.line.len() > LONGEST_LINE {
                return Err(Stop::Broken("an event is too long".to_owned()));
            }
            // Even an empty slice would pin the connection's buffer.
            self.unread = Bytes::new();
            let heard = tokio::time::timeout(self.longest_silence, self.body.frame()).await;
            let frame = heard.map_err(|_| Stop::Silent)?.ok_or(Stop::Ended)?;
            self.unread =
                frame.map_err(|error| Stop::Broken(text::root_cause(&error)))?.into_data().unwrap_or_default();
        }
    }
}
