//! Kubernetes Events. Each is logged too, so none is lost where there is no Kubernetes, or it is down.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::Duration;

use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::sleep;
use tortie_datastore::Error as StoreError;
use tortie_datastore::kubernetes::ApiPath;

use crate::agent::Agent;
use crate::error::Error;

/// Beyond this the oldest are left to the log.
const MAX_QUEUED: usize = 1000;
const MAX_MESSAGE_CHARS: usize = 1000;
const PAUSE: Duration = Duration::from_millis(50);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(2);

/// What an Event is about.
#[derive(Clone, Debug)]
pub enum Subject {
    ThisNode,
    Node(String),
    Pool(String),
    /// `kubectl describe` shows only those Events that carry the object's uid.
    Namespaced {
        api_version: &'static str,
        kind: &'static str,
        namespace: String,
        name: String,
        uid: Option<String>,
    },
}

struct Event {
    is_warning: bool,
    subject: Subject,
    reason: &'static str,
    message: String,
    time: Timestamp,
}

#[derive(Default)]
pub struct Events {
    queue: RefCell<VecDeque<Event>>,
    queued: Notify,
}

impl Events {
    pub fn normal(&self, subject: Subject, reason: &'static str, message: String) {
        log::info!("{reason}: {message}");
        self.push(Event { is_warning: false, subject, reason, message, time: Timestamp::now() });
    }

    pub fn warning(&self, subject: Subject, reason: &'static str, message: String) {
        log::warn!("{reason}: {message}");
        self.push(Event { is_warning: true, subject, reason, message, time: Timestamp::now() });
    }

    fn push(&self, event: Event) {
        let mut queue = self.queue.borrow_mut();
        if queue.len() >= MAX_QUEUED {
            queue.pop_front();
        }
        queue.push_back(event);
        self.queued.notify_one();
    }

    async fn pop(&self) -> Event {
        loop {
            if let Some(event) = self.queue.borrow_mut().pop_front() {
                return event;
            }
            self.queued.notified().await;
        }
    }
}

pub async fn post_events(agent: &Agent) -> Result<Infallible, Error> {
    loop {
        let event = agent.events.pop().await;
        let Some(api) = &agent.api else { continue };
        // The name is ours, so that a retry after a lost reply cannot post it twice.
        let (namespace, object) = event.object(&agent.name, &format!("tortie.{:032x}", fastrand::u128(..)));
        let path = ApiPath::new(["api", "v1", "namespaces", namespace, "events"]);
        loop {
            match api.create::<IgnoredAny>(&path, &object).await {
                Err(StoreError::Unavailable(_)) => sleep(PAUSE_AFTER_FAILURE).await,
                Err(error) => break log::warn!("cannot post the Event {}: {error}", event.reason),
                Ok(_) => break,
            }
        }
        sleep(PAUSE).await;
    }
}

impl Event {
    fn object(&self, node: &str, name: &str) -> (&str, Value) {
        // The kubelet gives a node's name for its uid, and `kubectl describe node` looks for that.
        let of_node = |name: &str| ("default", json!({"apiVersion": "v1", "kind": "Node", "name": name, "uid": name}));
        let (namespace, subject) = match &self.subject {
            Subject::ThisNode => of_node(node),
            Subject::Node(name) => of_node(name),
            Subject::Pool(name) => {
                ("default", json!({"apiVersion": "crd.projectcalico.org/v1", "kind": "IPPool", "name": name}))
            }
            Subject::Namespaced { api_version, kind, namespace, name, uid } => (
                namespace.as_str(),
                json!({"apiVersion": api_version, "kind": kind, "namespace": namespace, "name": name, "uid": uid}),
            ),
        };
        let time = format!("{:.0}", self.time);
        let object = json!({
            "metadata": {"name": name},
            "involvedObject": subject,
            "type": if self.is_warning { "Warning" } else { "Normal" },
            "reason": self.reason,
            "message": self.message.chars().take(MAX_MESSAGE_CHARS).collect::<String>(),
            "source": {"component": "tortie-node", "host": node},
            "firstTimestamp": time,
            "lastTimestamp": time,
            "count": 1,
        });
        (namespace, object)
    }
}
