//! The loop that every watch runs: list, follow, and after a break resume or list again.

use std::convert::Infallible;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::Event;
use crate::Error;

/// How many events may wait for a busy reader.
const BACKLOG: usize = 32;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// A watch that breaks sooner than this has not really recovered, so the pauses keep growing.
const STEADY: Duration = Duration::from_secs(5);
/// A stream that ends sooner than this may have done so because its server is being stopped.
const FULL_COURSE: Duration = Duration::from_secs(60);

/// Why a feed has no more changes to give.
pub enum Break {
    /// The stream ran its course, and nothing was missed.
    Ended,
    /// Nothing came for a long time. The collection may be quiet, or the server stuck.
    Silent,
    /// The server cannot go on from our position.
    Lost,
    Failed(Error),
}

impl Break {
    /// Whether the server must show that it can still read its store, before a new stream is believed.
    fn leaves_doubt(&self, lasted: Duration) -> bool {
        !matches!(self, Self::Ended) || lasted < FULL_COURSE
    }
}

impl From<Error> for Break {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// One server's way to list and follow. It keeps its own position.
#[async_trait]
pub trait Feed: Send + 'static {
    type Key: Send + 'static;
    type Value: Send + 'static;
    /// Where a list goes on.
    type Bookmark: Send;
    /// An open stream of changes.
    type Changes: Send;

    /// Reads one page of a snapshot. The first page moves the position to that snapshot.
    async fn page(&mut self, from: Option<Self::Bookmark>) -> Result<(Events<Self>, Option<Self::Bookmark>), Error>;

    /// Opens a stream at the position. If `doubtful`, the server may have been restored from a backup meanwhile.
    async fn open(&mut self, doubtful: bool) -> Result<Self::Changes, Break>;

    /// Waits for changes, and moves the position past them.
    async fn next(&mut self, changes: &mut Self::Changes) -> Result<Events<Self>, Break>;
}

pub type Events<F> = Vec<Event<<F as Feed>::Key, <F as Feed>::Value>>;

/// The feed runs as a task of its own, since it takes locks that the reader's other calls need.
pub fn watch<F: Feed>(feed: F) -> BoxStream<'static, Event<F::Key, F::Value>> {
    let start = async move {
        let (sender, mut receiver) = mpsc::channel(BACKLOG);
        let watcher = Watcher { feed, sender: sender.clone(), complaint: None, failures: 0 };
        tokio::spawn(async move {
            tokio::select! {
                () = sender.closed() => {}
                () = watcher.run() => {}
            }
        });
        stream::poll_fn(move |context| receiver.poll_recv(context))
    };
    stream::once(start).flatten().boxed()
}

struct Watcher<F: Feed> {
    feed: F,
    sender: mpsc::Sender<Event<F::Key, F::Value>>,
    /// What the reader was last told, while the view is stale.
    complaint: Option<String>,
    failures: u32,
}

impl<F: Feed> Watcher<F> {
    async fn run(mut self) {
        loop {
            while let Err(error) = self.list().await {
                self.complain(error).await;
                self.pause().await;
            }
            self.follow_until_lost().await;
        }
    }

    async fn follow_until_lost(&mut self) {
        let mut doubtful = false;
        loop {
            let began = Instant::now();
            let Err(cause) = self.follow(doubtful).await;
            doubtful = cause.leaves_doubt(began.elapsed());
            match cause {
                Break::Ended | Break::Silent => {}
                Break::Lost => return self.pause().await,
                Break::Failed(error) => self.complain(error).await,
            }
            self.pause().await;
        }
    }

    async fn list(&mut self) -> Result<(), Error> {
        let (mut events, mut next) = self.feed.page(None).await?;
        self.tell([Event::Listing]).await;
        loop {
            self.tell(events).await;
            let Some(from) = next else { break };
            (events, next) = self.feed.page(Some(from)).await?;
        }
        self.complaint = None;
        self.tell([Event::Listed]).await;
        Ok(())
    }

    async fn follow(&mut self, doubtful: bool) -> Result<Infallible, Break> {
        let mut changes = self.feed.open(doubtful).await?;
        if self.complaint.take().is_some() {
            self.tell([Event::Resumed]).await;
        }
        let opened = Instant::now();
        loop {
            let outcome = self.feed.next(&mut changes).await;
            if opened.elapsed() >= STEADY {
                self.failures = 0;
            }
            self.tell(outcome?).await;
        }
    }

    async fn complain(&mut self, error: Error) {
        let text = Some(error.to_string());
        if self.complaint != text {
            self.complaint = text;
            self.tell([Event::Interrupted(error)]).await;
        }
    }

    /// Jittered, since every node's watch breaks at the same moment.
    async fn pause(&mut self) {
        let ceiling = FIRST_PAUSE.saturating_mul(1 << self.failures.min(8)).min(LONGEST_PAUSE);
        self.failures = self.failures.saturating_add(1);
        sleep(ceiling.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    }

    async fn tell(&mut self, events: impl IntoIterator<Item = Event<F::Key, F::Value>>) {
        for event in events {
            // The task ends as soon as the reader has gone.
            let _ = self.sender.send(event).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_silence_leaves_doubt_and_a_full_course_does_not() {
        assert_eq!([Break::Silent, Break::Ended].map(|cause| cause.leaves_doubt(FULL_COURSE * 2)), [true, false]);
    }
}
