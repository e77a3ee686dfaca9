//! One connection to one endpoint.

use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use etcd_client::{
    Channel, Client, ConnectOptions, GetOptions, KvClient, ResponseHeader, WatchOptions, WatchResponse, WatchStream,
};
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep, timeout};

use super::dialer::Route;
use super::fault::Fault;
use crate::Secret;

/// Room for a page of the largest values that etcd accepts by default.
const LARGEST_REPLY: usize = 128 << 20;

/// The silence after which an endpoint that is being watched must show that it is well, and the time that it gets to.
const HEARTBEAT: Duration = Duration::from_secs(10);
const HEARTBEAT_WAIT: Duration = Duration::from_secs(5);

pub struct Session {
    pub url: String,
    route: Route,
    client: OnceCell<Client>,
    /// A refusal is kept too: checking a wrong password costs the server as much as a right one.
    login: OnceCell<Result<(), Fault>>,
    last_answer: Mutex<Option<Instant>>,
    failed: AtomicBool,
    /// Held during a heartbeat, so that all watches share one.
    beating: tokio::sync::Mutex<()>,
    latest_revision: AtomicI64,
}

impl Session {
    /// Dials on first use.
    pub fn new(url: &str, route: Route) -> Self {
        Self {
            url: url.to_owned(),
            route,
            client: OnceCell::new(),
            login: OnceCell::new(),
            last_answer: Mutex::new(None),
            failed: AtomicBool::new(false),
            beating: tokio::sync::Mutex::default(),
            latest_revision: AtomicI64::new(0),
        }
    }

    /// The time since the endpoint last answered, if it ever has.
    pub fn silence(&self) -> Option<Duration> {
        self.last_answer.lock().unwrap_or_else(PoisonError::into_inner).map(|at| at.elapsed())
    }

    pub fn has_failed(&self) -> bool {
        self.failed.load(Ordering::Relaxed)
    }

    pub fn abandon(&self) {
        self.failed.store(true, Ordering::Relaxed);
    }

    /// Finds out whether the endpoint can reach a quorum. It needs no login: etcd checks the quorum before the user,
    /// so a refusal is as good an answer as any.
    pub async fn probe(&self) -> Result<(), Fault> {
        let mut kv = self.client().await?.kv_client();
        match self.note(kv.get("/calico/", Some(GetOptions::new().with_count_only())).await) {
            Ok(_) | Err(Fault::Final(_)) => Ok(()),
            Err(fault) => Err(fault),
        }
    }

    pub async fn request<T, F>(&self, user: Option<&(String, Secret)>, send: impl Fn(KvClient) -> F) -> Result<T, Fault>
    where
        F: Future<Output = Result<T, etcd_client::Error>>,
    {
        let client = self.logged_in(user).await?;
        self.note(send(client.kv_client().max_decoding_message_size(LARGEST_REPLY)).await)
    }

    pub async fn watch(
        &self,
        user: Option<&(String, Secret)>,
        prefix: &str,
        options: WatchOptions,
    ) -> Result<(WatchStream, WatchResponse), Fault> {
        let mut client = self.logged_in(user).await?.watch_client().max_decoding_message_size(LARGEST_REPLY);
        let mut stream = self.note(client.watch(prefix, Some(options)).await)?;
        let first = self.next_on(&mut stream).await?;
        Ok((stream, first))
    }

    pub async fn next_on(&self, stream: &mut WatchStream) -> Result<WatchResponse, Fault> {
        let ended = || etcd_client::Error::WatchError("it ended".to_owned());
        let reply = self.note(stream.message().await.and_then(|reply| reply.ok_or_else(ended)))?;
        self.note_revision(reply.header());
        Ok(reply)
    }

    /// Returns once the endpoint has failed. A read shows more than a ping would: that the member has a quorum.
    pub async fn keep_alive(&self, user: Option<&(String, Secret)>) -> Result<Infallible, Fault> {
        let until_due = || HEARTBEAT.saturating_sub(self.silence().unwrap_or(HEARTBEAT));
        loop {
            sleep(until_due()).await;
            let _turn = self.beating.lock().await;
            if self.has_failed() {
                return Err(Fault::Passing("no answer".to_owned()));
            }
            if until_due().is_zero() {
                let read = |mut kv: KvClient| async move { kv.get("/calico/", None).await };
                match self.within(HEARTBEAT_WAIT, self.request(user, read)).await {
                    Ok(reply) => self.note_revision(reply.header()),
                    // As with a probe, a refusal is as good an answer as any.
                    Err(Fault::Final(_)) => {}
                    Err(fault) => return Err(fault),
                }
            }
        }
    }

    fn note_revision(&self, header: Option<&ResponseHeader>) {
        self.latest_revision.fetch_max(header.map_or(0, ResponseHeader::revision), Ordering::Relaxed);
    }

    /// The highest revision that a watch or a heartbeat has shown.
    pub fn latest_revision(&self) -> i64 {
        self.latest_revision.load(Ordering::Relaxed)
    }

    /// Gives the session up if `work` takes longer.
    pub async fn within<T>(&self, limit: Duration, work: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
        timeout(limit, work).await.unwrap_or_else(|_| {
            self.abandon();
            Err(Fault::Passing("no answer".to_owned()))
        })
    }

    async fn logged_in(&self, user: Option<&(String, Secret)>) -> Result<&Client, Fault> {
        let client = self.client().await?;
        if let Some(user) = user {
            // The next call starts afresh after a refusal, in case the user has been added since.
            self.login
                .get_or_init(|| self.log_in(client.clone(), user))
                .await
                .clone()
                .inspect_err(|_| self.abandon())?;
        }
        Ok(client)
    }

    async fn client(&self) -> Result<&Client, Fault> {
        let open = || {
            // A member with no leader then says so at once, instead of holding the request.
            let options = ConnectOptions::new().with_require_leader(true).with_auto_token_refresh(true);
            Client::from_channel(Channel::Tonic(self.route.channel()), Some(options))
        };
        self.client.get_or_try_init(open).await.map_err(|error| Fault::of(&self.url, &error))
    }

    /// Clones of a client share its token.
    async fn log_in(&self, mut client: Client, (name, password): &(String, Secret)) -> Result<(), Fault> {
        self.note(match client.update_user(Some((name.clone(), password.expose().to_owned()))).await {
            Err(etcd_client::Error::GRpcStatus(status))
                if status.message().contains("authentication is not enabled") =>
            {
                Ok(())
            }
            outcome => outcome,
        })
    }

    fn note<T>(&self, outcome: Result<T, etcd_client::Error>) -> Result<T, Fault> {
        let outcome = outcome.map_err(|error| Fault::of(&self.url, &error));
        match outcome {
            Ok(_) | Err(Fault::Final(_)) => {
                *self.last_answer.lock().unwrap_or_else(PoisonError::into_inner) = Some(Instant::now());
            }
            Err(Fault::Passing(_) | Fault::Tls(..)) => self.abandon(),
        }
        outcome
    }
}
