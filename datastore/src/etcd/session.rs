//! One connection to one endpoint.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use etcd_client::{Channel, Client, ConnectOptions, GetOptions, KvClient};
use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::dialer::Route;
use super::fault::Fault;
use crate::Secret;

/// Room for a page of the largest values that etcd accepts by default.
const LARGEST_REPLY: usize = 128 << 20;

pub struct Session {
    pub url: String,
    route: Route,
    client: OnceCell<Client>,
    /// A refusal is kept too: checking a wrong password costs the server as much as a right one.
    login: OnceCell<Result<(), Fault>>,
    last_answer: Mutex<Option<Instant>>,
    failed: AtomicBool,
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
        let client = self.client().await?;
        if let Some(user) = user {
            // The next call starts afresh after a refusal, in case the user has been added since.
            self.login
                .get_or_init(|| self.log_in(client.clone(), user))
                .await
                .clone()
                .inspect_err(|_| self.abandon())?;
        }
        self.note(send(client.kv_client().max_decoding_message_size(LARGEST_REPLY)).await)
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
