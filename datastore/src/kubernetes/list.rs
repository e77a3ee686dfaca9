//! One page of custom resources.

use http::StatusCode;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::Instant;

use super::ApiPath;
use super::exchange::{ListMetadata, Reply, Request};
use super::groups::Resources;
use super::names::Kind;
use super::object::{self, Identity, Object};
use super::table::Table;
use crate::{Detail, Entry, Error, Page, Scope, limits};

/// How much of each object is asked for.
type Form = fn(ApiPath) -> Request;

#[derive(Clone, Copy)]
pub struct Query<'a> {
    pub kind: Kind,
    pub scope: &'a Scope,
    pub detail: Detail,
    pub selector: Option<&'a str>,
    pub start: Start<'a>,
}

#[derive(Clone, Copy)]
pub enum Start<'a> {
    Latest,
    /// The collection as it was at this resource version.
    Snapshot(&'a str),
    /// Spares the server's cache its wait, of up to 100 ms, to learn that it has the latest state.
    NotOlderThan(&'a str),
    Continue(&'a str),
}

#[derive(Deserialize)]
pub struct List<'a> {
    #[serde(default)]
    pub metadata: ListMetadata,
    /// Null in an empty metadata-only list.
    #[serde(borrow)]
    pub items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
struct MetadataOnly {
    metadata: Identity,
}

impl Query<'_> {
    /// Returns the page, and the resource version that it was read at.
    pub async fn run(self, resources: &Resources, deadline: Instant) -> Result<(Page, String), Error> {
        let form = if self.names_suffice() { Request::list_metadata } else { Request::get };
        let reply = self.fetch(resources, form, deadline).await?;
        if reply.is_not_served() {
            return Ok(Default::default());
        }
        let List { metadata, items } = reply.parse()?;
        let entries = items.into_iter().flatten().filter_map(|item| self.entry(item).transpose());
        let next = metadata.next_page();
        Ok((Page { entries: entries.collect::<Result<_, _>>()?, next }, metadata.resource_version))
    }

    /// Returns the objects' names, and the token of the next page.
    pub async fn names(self, resources: &Resources, deadline: Instant) -> Result<(Vec<String>, Option<String>), Error> {
        let reply = self.fetch(resources, Request::list_names, deadline).await?;
        reply.parse::<Table>()?.into_names().ok_or_else(|| {
            let request = &reply.request;
            Error::Rejected(format!(
                "the reply to {request} names no objects; check any proxy before the Kubernetes API"
            ))
        })
    }

    async fn fetch(self, resources: &Resources, form: Form, deadline: Instant) -> Result<Reply, Error> {
        let mut reply = self.send(resources, form, deadline).await?;
        if reply.code == StatusCode::GONE {
            // The snapshot was compacted. The refusal has a token that goes on from the same name in the latest state.
            let token = reply.status().metadata.next_page();
            let start = match (self.start, &token) {
                (Start::Snapshot(_) | Start::NotOlderThan(_), _) => Start::Latest,
                (Start::Continue(_), Some(token)) => Start::Continue(token),
                _ => {
                    return Err(Error::Unavailable(format!(
                        "{} took too long ({}); try again",
                        reply.request,
                        reply.summary()
                    )));
                }
            };
            reply = Query { start, ..self }.send(resources, form, deadline).await?;
        }
        Ok(reply)
    }

    /// A handle's or an affinity's name does not give its key.
    fn names_suffice(&self) -> bool {
        self.detail == Detail::Keys && !matches!(self.kind, Kind::Handle | Kind::Affinity)
    }

    async fn send(&self, resources: &Resources, form: Form, deadline: Instant) -> Result<Reply, Error> {
        let request = |group| {
            let limit = limits::page_size(self.scope, self.detail).to_string();
            let mut path = self.kind.path(group, None).with_query("limit", &limit);
            if let Some(selector) = self.selector {
                path = path.with_query("labelSelector", selector);
            }
            path = match self.start {
                Start::Latest => path,
                Start::Snapshot(at) => {
                    path.with_query("resourceVersion", at).with_query("resourceVersionMatch", "Exact")
                }
                Start::NotOlderThan(version) => {
                    path.with_query("resourceVersion", version).with_query("resourceVersionMatch", "NotOlderThan")
                }
                Start::Continue(token) => path.with_query("continue", token),
            };
            Ok(form(path))
        };
        resources.send(self.kind, deadline, request).await
    }

    fn entry(&self, item: &RawValue) -> Result<Option<Entry>, Error> {
        let unreadable =
            |error| Error::Rejected(format!("the Kubernetes API listed something that is no object: {error}"));
        if self.names_suffice() {
            let MetadataOnly { metadata } = serde_json::from_str(item.get()).map_err(unreadable)?;
            let key = object::key_of_name(self.kind, &metadata);
            return Ok(key.map(|key| Entry { key, value: Vec::new(), revision: metadata.revision() }));
        }
        let object = Object::new(self.kind, serde_json::from_str(item.get()).map_err(unreadable)?);
        match (object.key().filter(|key| self.scope.contains(key) && !object.is_gone()), self.detail) {
            (Some(key), Detail::Values) => object.into_entry(key).map(Some),
            (Some(key), Detail::Keys) => {
                let mut revision = object.into_revision();
                revision.envelope = None;
                Ok(Some(Entry { key, value: Vec::new(), revision }))
            }
            (None, _) => Ok(None),
        }
    }
}
