//! Failover between endpoints, which etcd-client does not have.
//!
//! Requests go to one session. When it fails or falls silent, one caller probes the endpoints on behalf of all, and
//! the requests are sent again to the first that answers. Earlier attempts stay in the race, so an endpoint that is
//! merely slow loses nothing.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use etcd_client::{KvClient, WatchOptions, WatchResponse, WatchStream};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep, timeout};

use super::dialer::Dialer;
use super::endpoints;
use super::fault::Fault;
use super::session::Session;
use super::srv;
use crate::limits::backoff;
use crate::{Error, EtcdSettings, Secret};

/// The silence after which the next endpoint is tried as well.
const HEDGE: Duration = Duration::from_millis(200);

enum Members {
    Listed(Vec<String>),
    Discovered { domain: String },
}

pub struct Cluster {
    members: Members,
    dialer: Dialer,
    user: Option<(String, Secret)>,
    timeout: Duration,
    /// Held for the length of a search, so that concurrent callers share it.
    current: tokio::sync::Mutex<Option<Arc<Session>>>,
    /// What last went wrong at each endpoint tried since the last success.
    causes: Mutex<BTreeMap<String, Option<String>>>,
}

impl Cluster {
    pub fn new(settings: &EtcdSettings, timeout: Duration) -> Result<Self, Error> {
        let urls = endpoints::urls(settings)?;
        let dialer = Dialer::new(settings, timeout)?;
        let domain = settings.discovery_srv.as_deref().filter(|domain| !domain.trim().is_empty());
        let misconfigured = |message: &str| Err(Error::Misconfigured(message.to_owned()));
        let (first, members) = match (urls.first(), domain) {
            (Some(url), None) => {
                let session = Arc::new(Session::new(url, dialer.route(url)?));
                // The first requests serve as the probe, unless that could waste a login on an endpoint that loses.
                (Some(session).filter(|_| settings.user.is_none() || urls.len() == 1), Members::Listed(urls))
            }
            (None, Some(domain)) => (None, Members::Discovered { domain: srv::domain(domain)? }),
            (None, None) => return misconfigured("etcd has no endpoints; set etcd_endpoints or etcd_discovery_srv"),
            (Some(_), Some(_)) => {
                return misconfigured("etcd_endpoints and etcd_discovery_srv are both set; remove one");
            }
        };
        let user = settings.user.clone();
        Ok(Self { members, dialer, user, timeout, current: first.into(), causes: Mutex::default() })
    }

    /// Sends a request until some endpoint answers it. It may be applied more than once.
    pub async fn call<T, F>(&self, send: impl Fn(KvClient) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, etcd_client::Error>>,
    {
        if let Ok(outcome) = timeout(self.timeout, self.call_until_answered(&send)).await {
            return outcome;
        }
        if let Some(session) = self.current.try_lock().ok().and_then(|current| current.clone()) {
            session.abandon();
        }
        Err(Error::Unavailable(format!(
            "etcd did not answer within {:?} ({}); check that it is running and has a quorum, and that the endpoints \
             and their http:// or https:// are right",
            self.timeout,
            self.describe_causes()
        )))
    }

    /// Opens a watch on the current endpoint, and waits for its first reply.
    pub async fn watch(
        &self,
        prefix: &str,
        options: WatchOptions,
    ) -> Result<(Arc<Session>, WatchStream, WatchResponse), Error> {
        let none_answered = || Error::Unavailable(format!("etcd did not answer ({})", self.describe_causes()));
        let session = timeout(self.timeout, self.choose(None)).await.map_err(|_| none_answered())??;
        let opened = session.within(self.timeout, session.watch(self.user.as_ref(), prefix, options)).await;
        let (stream, first) = opened.map_err(|fault| fault.into_error(&session.url))?;
        Ok((session, stream, first))
    }

    /// Waits for a watch's next reply, for as long as its endpoint stays well.
    pub async fn next_on(&self, session: &Session, stream: &mut WatchStream) -> Result<WatchResponse, Error> {
        let outcome = tokio::select! {
            biased;
            reply = session.next_on(stream) => reply,
            Err(fault) = session.keep_alive(self.user.as_ref()) => Err(fault),
        };
        outcome.map_err(|fault| fault.into_error(&session.url))
    }

    async fn call_until_answered<T, F>(&self, send: &impl Fn(KvClient) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, etcd_client::Error>>,
    {
        let attempt = |session: Arc<Session>| async move {
            self.note_try(&session.url);
            (session.request(self.user.as_ref(), send).await, session)
        };
        let mut session = self.choose(None).await?;
        let mut attempts = FuturesUnordered::from_iter([attempt(session.clone())]);
        let mut successor = pin!(self.successor(session.clone(), 0));
        let mut failures = 0;
        loop {
            tokio::select! {
                biased;
                Some((outcome, tried)) = attempts.next() => match outcome {
                    Ok(reply) => {
                        self.causes().clear();
                        return Ok(reply);
                    }
                    Err(Fault::Final(error)) => return Err(error),
                    Err(Fault::Passing(cause) | Fault::Tls(_, cause)) => {
                        self.note_failure(&tried.url, cause);
                        if Arc::ptr_eq(&tried, &session) {
                            failures += 1;
                            successor.set(self.successor(tried, failures));
                        }
                    }
                },
                chosen = &mut successor => {
                    session = chosen?;
                    attempts.push(attempt(session.clone()));
                    successor.set(self.successor(session.clone(), failures));
                }
            }
        }
    }

    /// Waits until a request that was sent on `session` should be sent again, and says where.
    async fn successor(&self, session: Arc<Session>, failures: u32) -> Result<Arc<Session>, Error> {
        let sent = Instant::now();
        if session.has_failed() && failures > 1 {
            sleep(backoff(failures - 1)).await;
        }
        loop {
            if !session.has_failed() {
                sleep(HEDGE).await;
            }
            let chosen = self.choose(Some(&session)).await?;
            // A healthy member sits for 7 s on a write that it passed to a leader which then died.
            if !Arc::ptr_eq(&chosen, &session) || sent.elapsed() >= self.timeout / 4 {
                return Ok(chosen);
            }
        }
    }

    /// The session to use. `suspect` is one that has kept the caller waiting.
    async fn choose(&self, suspect: Option<&Arc<Session>>) -> Result<Arc<Session>, Error> {
        let mut current = self.current.lock().await;
        if let Some(session) = current.as_ref().filter(|session| !session.has_failed()) {
            let suspected = suspect.is_some_and(|suspect| Arc::ptr_eq(suspect, session));
            let only_hope = matches!(&self.members, Members::Listed(urls) if urls.len() == 1);
            if !suspected || session.silence().map_or(only_hope, |silence| silence < HEDGE) {
                return Ok(session.clone());
            }
        }
        let chosen = self.search(current.as_ref()).await?;
        *current = Some(chosen.clone());
        Ok(chosen)
    }

    /// Probes the endpoints, starting after the last one used. If that one has not failed outright, it may still win.
    async fn search(&self, last: Option<&Arc<Session>>) -> Result<Arc<Session>, Error> {
        let mut urls = match &self.members {
            Members::Listed(urls) => urls.clone(),
            Members::Discovered { domain } => srv::discover(domain, self.timeout / 2).await?,
        };
        if let Some(index) = last.and_then(|last| urls.iter().position(|url| *url == last.url)) {
            urls.rotate_left(index + 1);
        }
        let Some(last) = last.filter(|last| !last.has_failed()) else { return self.race(&urls).await };
        // Leaving costs a handshake, perhaps a login, and may repeat a write: one that has worked gets a head start.
        let head_start = last.silence().map_or(Duration::ZERO, |_| HEDGE.max(self.timeout / 10));
        let mut stayed = pin!(last.probe());
        match timeout(head_start, &mut stayed).await {
            Ok(Ok(())) => Ok(last.clone()),
            Ok(Err(_)) => self.race(&urls).await,
            Err(_) => tokio::select! {
                biased;
                Ok(()) = stayed => Ok(last.clone()),
                chosen = self.race(&urls) => chosen,
            },
        }
    }

    /// Adds one endpoint to the race after each failure or spell of silence. Fails only if TLS rules out every one.
    async fn race(&self, urls: &[String]) -> Result<Arc<Session>, Error> {
        let stagger = HEDGE.min(self.timeout.div_f64(urls.len() as f64 + 2.0));
        let mut waiting = urls.iter();
        let mut probes: FuturesUnordered<_> = waiting.next().map(|url| self.probe(url, 0)).into_iter().collect();
        let mut next_start = Instant::now() + stagger;
        loop {
            let finished = tokio::select! {
                biased;
                finished = probes.next() => finished,
                () = tokio::time::sleep_until(next_start), if waiting.len() > 0 => None,
            };
            match finished {
                Some((_, _, Ok(session))) => return Ok(session),
                Some((_, _, Err(Fault::Final(error)))) => return Err(error),
                Some((url, failures, Err(Fault::Passing(cause)))) => {
                    self.note_failure(url, cause);
                    probes.push(self.probe(url, failures + 1));
                    if failures > 0 {
                        continue;
                    }
                }
                Some((url, _, Err(Fault::Tls(fault, cause)))) => {
                    self.note_failure(url, cause);
                    if probes.is_empty() && waiting.len() == 0 {
                        return Err(fault.into_error(&format!("TLS with etcd failed ({})", self.describe_causes())));
                    }
                }
                None => {}
            }
            probes.extend(waiting.next().map(|url| self.probe(url, 0)));
            next_start = Instant::now() + stagger;
        }
    }

    async fn probe<'a>(&self, url: &'a str, failures: u32) -> (&'a str, u32, Result<Arc<Session>, Fault>) {
        if failures > 0 {
            sleep(backoff(failures)).await;
        }
        self.note_try(url);
        let outcome = async {
            let session =
                Session::new(url, self.dialer.route(url).map_err(Fault::Final)?.listening_first(failures > 0));
            session.probe().await.map(|()| Arc::new(session))
        };
        (url, failures, outcome.await)
    }

    fn causes(&self) -> MutexGuard<'_, BTreeMap<String, Option<String>>> {
        self.causes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn note_try(&self, url: &str) {
        self.causes().entry(url.to_owned()).or_default();
    }

    fn note_failure(&self, url: &str, cause: String) {
        log::debug!("etcd at {url}: {cause}");
        self.causes().insert(url.to_owned(), Some(cause));
    }

    fn describe_causes(&self) -> String {
        let causes = self.causes();
        let described = causes.iter().map(|(url, cause)| format!("{url}: {}", cause.as_deref().unwrap_or("no answer")));
        match &self.members {
            Members::Listed(urls) if causes.is_empty() => urls.join(", "),
            Members::Discovered { domain } if causes.is_empty() => format!("the SRV records of {domain}"),
            _ => described.collect::<Vec<_>>().join(", "),
        }
    }
}
