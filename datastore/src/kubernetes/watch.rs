//! Following one collection.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use http::StatusCode;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::exchange::{Reply, Request};
use super::groups::Resources;
use super::lines::{Lines, Stop};
use super::list::List;
use super::names::Kind;
use super::{Api, ApiPath};
use crate::watch::feed::{self, Break, Events, Feed};
use crate::{Error, Event, limits};

/// How long a missing optional CRD goes unlooked for, at least.
const ABSENCE: Duration = Duration::from_secs(150);

/// Names an object of a collection. The namespace is empty if its kind has none.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectName {
    pub namespace: String,
    pub name: String,
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace.is_empty() { f.write_str(&self.name) } else { write!(f, "{}/{}", self.namespace, self.name) }
    }
}

impl Api {
    /// Follows a collection, with any selectors in its query, for as long as the stream is kept. An object that does
    /// not parse as `T` is logged and counts as deleted.
    pub fn watch<T: DeserializeOwned + Send + 'static>(
        &self,
        collection: ApiPath,
    ) -> BoxStream<'static, Event<ObjectName, T>> {
        let place = collection.without_query().to_owned();
        watch(Collection::Plain(self.clone(), collection), limits::OBJECTS_A_WATCHED_PAGE, move |name, object| {
            let value = serde_json::from_str(object.get()).inspect_err(|error| {
                log::warn!("ignoring {:?} in {place}, which is not as expected: {error}", name.to_string());
            });
            Some((name, value.ok()))
        })
    }
}

pub enum Collection {
    Plain(Api, ApiPath),
    Calico { resources: Arc<Resources>, kind: Kind },
}

impl Collection {
    fn api(&self) -> &Api {
        match self {
            Self::Plain(api, _) => api,
            Self::Calico { resources, .. } => &resources.api,
        }
    }

    fn path(&self) -> ApiPath {
        match self {
            Self::Plain(_, path) => path.clone(),
            Self::Calico { resources, kind } => kind.path(resources.group(), None),
        }
    }

    async fn send(&self, request: impl Fn(ApiPath) -> Request) -> Result<Reply, Error> {
        let deadline = self.api().deadline();
        match self {
            Self::Plain(api, path) => api.send(&request(path.clone()), deadline).await,
            Self::Calico { resources, kind } => {
                resources.send(*kind, deadline, |group| Ok(request(kind.path(group, None)))).await
            }
        }
    }

    /// The cheapest request that gives the collection's resource version.
    async fn glance(&self) -> Result<Reply, Error> {
        self.send(|path| Request::list_metadata(path.without_selectors().with_query("limit", "1"))).await
    }

    async fn wait_until_served(&self) {
        loop {
            tokio::time::sleep(ABSENCE.mul_f64(1.0 + fastrand::f64())).await;
            if self.glance().await.is_ok_and(|reply| reply.code.is_success()) {
                return;
            }
        }
    }

    fn may_be_missing(&self) -> bool {
        matches!(self, Self::Calico { kind, .. } if kind.is_optional())
    }
}

/// `convert` gives an object's key, unless the object is to be ignored, and its value, unless it counts as deleted.
pub fn watch<K: Send + 'static, V: Send + 'static>(
    collection: Collection,
    page_size: usize,
    convert: impl Fn(ObjectName, &RawValue) -> Option<(K, Option<V>)> + Send + Sync + 'static,
) -> BoxStream<'static, Event<K, V>> {
    feed::watch(CollectionFeed { collection, page_size, convert: Box::new(convert), version: None })
}

type Convert<K, V> = dyn Fn(ObjectName, &RawValue) -> Option<(K, Option<V>)> + Send + Sync;

struct CollectionFeed<K, V> {
    collection: Collection,
    page_size: usize,
    convert: Box<Convert<K, V>>,
    /// The resource version that we have seen everything up to. None while the server lacks the resource.
    version: Option<String>,
}

#[derive(Deserialize)]
struct Notice<'a> {
    r#type: String,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Head {
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    resource_version: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Failure {
    code: u16,
    message: String,
}

fn metadata_of(object: &RawValue) -> Metadata {
    serde_json::from_str::<Head>(object.get()).unwrap_or_default().metadata
}

impl<K, V> CollectionFeed<K, V> {
    fn event(&self, metadata: Metadata, object: &RawValue, exists: bool) -> Option<Event<K, V>> {
        let name = ObjectName { namespace: metadata.namespace, name: metadata.name };
        Some(match (self.convert)(name, object)? {
            (key, Some(value)) if exists => Event::Put(key, value),
            (key, _) => Event::Delete(key),
        })
    }

    /// A server whose etcd was restored accepts a watch from a version yet to come, and then says nothing.
    async fn has_gone_back(&self, version: &str) -> Result<bool, Error> {
        let reply = self.collection.glance().await?;
        if reply.is_not_served() {
            return Ok(true);
        }
        let latest = reply.parse::<List<'_>>()?.metadata.resource_version;
        Ok(matches!((latest.parse::<u64>(), version.parse::<u64>()), (Ok(latest), Ok(ours)) if latest < ours))
    }
}

#[async_trait]
impl<K: Send + 'static, V: Send + 'static> Feed for CollectionFeed<K, V> {
    type Key = K;
    type Value = V;
    type Bookmark = String;
    type Changes = Option<Lines>;

    async fn page(&mut self, from: Option<String>) -> Result<(Events<Self>, Option<String>), Error> {
        let request = |path: ApiPath| {
            let path = path.with_query("limit", &self.page_size.to_string());
            Request::get(from.iter().fold(path, |path, token| path.with_query("continue", token)))
        };
        let reply = self.collection.send(request).await?;
        if reply.is_not_served() && self.collection.may_be_missing() {
            self.version = None;
            return Ok((Vec::new(), None));
        }
        let List { metadata, items } = reply.parse()?;
        let next = metadata.next_page();
        if from.is_none() {
            self.version = Some(metadata.resource_version);
        }
        let events = items.into_iter().flatten().filter_map(|item| self.event(metadata_of(item), item, true));
        Ok((events.collect(), next))
    }

    async fn open(&mut self, doubtful: bool) -> Result<Option<Lines>, Break> {
        let Some(version) = &self.version else { return Ok(None) };
        if doubtful && self.has_gone_back(version).await? {
            return Err(Break::Lost);
        }
        let path = (self.collection.path().with_query("watch", "true").with_query("resourceVersion", version))
            .with_query("allowWatchBookmarks", "true")
            .with_query("timeoutSeconds", &fastrand::u32(300..600).to_string());
        match self.collection.api().stream(&Request::get(path)).await? {
            Ok(lines) => Ok(Some(lines)),
            Err(reply) if matches!(reply.code, StatusCode::GONE | StatusCode::NOT_FOUND) => Err(Break::Lost),
            Err(reply) => Err(reply.refusal().into()),
        }
    }

    async fn next(&mut self, lines: &mut Option<Lines>) -> Result<Events<Self>, Break> {
        let Some(lines) = lines else {
            self.collection.wait_until_served().await;
            return Err(Break::Lost);
        };
        let broken = |cause: &str| {
            let (path, cause) = (self.collection.path(), crate::text::one_line(cause));
            let place = path.without_query();
            Error::Unavailable(format!(
                "the watch of {place} broke ({cause}); check that the Kubernetes API is running"
            ))
        };
        let line = lines.next().await.map_err(|stop| match stop {
            Stop::Ended => Break::Ended,
            Stop::Silent => Break::Silent,
            Stop::Broken(cause) => broken(&cause).into(),
        })?;
        let Notice { r#type, object } = serde_json::from_slice(line).map_err(|_| broken("it is not JSON"))?;
        if r#type == "ERROR" {
            let Failure { code, message } = serde_json::from_str(object.get()).unwrap_or_default();
            return Err(if code == StatusCode::GONE { Break::Lost } else { broken(&message).into() });
        }
        let mut metadata = metadata_of(object);
        if !metadata.resource_version.is_empty() {
            self.version = Some(std::mem::take(&mut metadata.resource_version));
        }
        let event = (r#type != "BOOKMARK").then(|| self.event(metadata, object, r#type != "DELETED"));
        Ok(event.flatten().into_iter().collect())
    }
}
