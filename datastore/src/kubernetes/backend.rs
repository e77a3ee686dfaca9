use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::try_join_all;
use futures_util::stream::{self, BoxStream, StreamExt};
use http::{Method, StatusCode};
use ipnetwork::IpNetwork;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::exchange::{Reply, Request};
use super::groups::Resources;
use super::list::{Query, Start};
use super::names::{self, Kind, NODE_HASH_LABEL, Target};
use super::object::{self, Object};
use super::watch::{self, Collection};
use super::{Api, nodes};
use crate::{ApiGroup, Backend, Change, Detail, Entry, Error, Event, Key, Page, Revision, Scope, Write, limits};

/// Calico's custom resources. The plugin needs only get, list, create, update and delete on them, and get on Nodes.
///
/// A list of block keys can include a block that is being deleted, since the flag is not in the metadata.
pub struct KubernetesBackend {
    resources: Arc<Resources>,
}

impl KubernetesBackend {
    /// With no `group`, v1 is assumed until the server turns out not to serve it.
    pub fn new(api: Api, group: Option<ApiGroup>) -> Self {
        Self { resources: Arc::new(Resources::new(api, group)) }
    }

    /// Whatever has the target's name, even if it is deleted or has another key.
    async fn fetch(&self, target: &Target<'_>, deadline: Instant) -> Result<Option<Object>, Error> {
        let reply = self.resources.send(target.kind, deadline, |group| Ok(Request::get(target.path(group)))).await?;
        if reply.code == StatusCode::NOT_FOUND { Ok(None) } else { Ok(Some(Object::new(target.kind, reply.parse()?))) }
    }

    async fn read(&self, target: &Target<'_>, deadline: Instant) -> Result<Option<Entry>, Error> {
        let Some(object) = self.fetch(target, deadline).await? else { return Ok(None) };
        if object.is_flagged()
            && let Err(error) = self.finish_deleting(target, &object, deadline).await
        {
            log::warn!("{} is flagged as deleted, but cannot be removed: {error}", target.key);
        }
        if object.is_gone() || object.key().as_ref() != Some(target.key) {
            return Ok(None);
        }
        object.into_entry(target.key.clone()).map(Some)
    }

    async fn finish_deleting(&self, target: &Target<'_>, flagged: &Object, deadline: Instant) -> Result<(), Error> {
        match self.delete(target, json!({"uid": flagged.uid()}), deadline).await {
            Err(Error::Conflict(_)) => Ok(()),
            outcome => outcome,
        }
    }

    async fn delete(&self, target: &Target<'_>, preconditions: Value, deadline: Instant) -> Result<(), Error> {
        let options = json!({"kind": "DeleteOptions", "apiVersion": "v1", "preconditions": preconditions}).to_string();
        let request = |group| Ok(Request::with_body(Method::DELETE, target.path(group), options.clone()));
        let reply = self.resources.send(target.kind, deadline, request).await?;
        accepted(target, &reply)
    }

    /// Creates the object, or with `previous` replaces it.
    async fn put(
        &self,
        target: &Target<'_>,
        value: &[u8],
        previous: Option<&Revision>,
        deadline: Instant,
    ) -> Result<Revision, Error> {
        let request = |group| {
            let (method, path) = match previous {
                Some(_) => (Method::PUT, target.path(group)),
                None => (Method::POST, target.kind.path(group, None)),
            };
            Ok(Request::with_body(method, path, object::body(target, group, value, previous)?))
        };
        let reply = self.resources.send(target.kind, deadline, request).await?;
        accepted(target, &reply)?;
        Ok(Object::new(target.kind, reply.parse()?).into_revision())
    }

    async fn create(&self, target: &Target<'_>, value: &[u8], deadline: Instant) -> Result<Revision, Error> {
        match self.put(target, value, None, deadline).await {
            Err(Error::Conflict(_)) if target.kind.is_ipam_state() => {}
            outcome => return outcome,
        }
        let Target { key, name, .. } = target;
        match self.fetch(target, deadline).await? {
            Some(rival) if rival.is_terminating() => {
                Err(Error::Unavailable(format!("{key} is still being deleted; remove the finalizers of {name:?}")))
            }
            Some(rival) if rival.is_flagged() => {
                self.finish_deleting(target, &rival, deadline).await?;
                self.put(target, value, None, deadline).await
            }
            Some(rival) if rival.key().as_ref() != Some(key) => Err(Error::Rejected(format!(
                "{key} needs the Kubernetes name {name:?}, which another object has; use names that differ in more than case"
            ))),
            _ => Err(Error::Conflict((*key).clone())),
        }
    }

    async fn update(
        &self,
        target: &Target<'_>,
        value: &[u8],
        at: &Revision,
        deadline: Instant,
    ) -> Result<Revision, Error> {
        if at.envelope.is_some() {
            return self.put(target, value, Some(at), deadline).await;
        }
        // A list of keys carries no envelopes.
        match self.read(target, deadline).await?.filter(|entry| entry.revision.version == at.version) {
            Some(entry) => self.put(target, value, Some(&entry.revision), deadline).await,
            None => Err(Error::Conflict(target.key.clone())),
        }
    }

    async fn write(&self, write: &Write, deadline: Instant) -> Result<Revision, Error> {
        if let Key::Node(name) = &write.key {
            return nodes::write(&self.resources.api, name, &write.change, deadline).await;
        }
        let target = &target_of(&write.key)?;
        match &write.change {
            Change::Create(value) => self.create(target, value, deadline).await,
            Change::Update(value, revision) => self.update(target, value, revision, deadline).await,
            Change::Delete(revision) => {
                self.delete(target, object::preconditions(revision)?.into(), deadline).await.map(|()| revision.clone())
            }
        }
    }

    async fn affinities(&self, query: Query<'_>, node: &str, deadline: Instant) -> Result<Page, Error> {
        let selector = format!("{NODE_HASH_LABEL}={}", names::node_hash(node));
        let (page, version) = Query { selector: Some(&selector), ..query }.run(&self.resources, deadline).await?;
        if !page.entries.is_empty() || page.next.is_some() || !matches!(query.start, Start::Latest) {
            return Ok(page);
        }
        // Calico wrote no labels until v3.31. Reading the same snapshot finds those that a rival is labelling just now.
        let selector = format!("!{NODE_HASH_LABEL}");
        let unlabelled = Query { selector: Some(&selector), detail: Detail::Values, ..query };
        let (mut page, _) =
            Query { start: Start::Snapshot(&version), ..unlabelled }.run(&self.resources, deadline).await?;
        let mut found = page.entries;
        while let Some(token) = page.next {
            (page, _) = Query { start: Start::Continue(&token), ..unlabelled }.run(&self.resources, deadline).await?;
            found.append(&mut page.entries);
        }
        let labelled = try_join_all(found.into_iter().map(|entry| self.label(entry, deadline))).await?;
        let entries = labelled.into_iter().flatten().map(|entry| match query.detail {
            Detail::Keys => Entry { value: Vec::new(), ..entry },
            Detail::Values => entry,
        });
        Ok(Page { entries: entries.collect(), next: None })
    }

    /// Any write of an affinity adds its labels.
    async fn label(&self, mut entry: Entry, deadline: Instant) -> Result<Option<Entry>, Error> {
        let key = entry.key.clone();
        let target = target_of(&key)?;
        loop {
            match self.put(&target, &entry.value, Some(&entry.revision), deadline).await {
                Ok(revision) => return Ok(Some(Entry { revision, ..entry })),
                // A reader that may not write still gets its list.
                Err(Error::Denied(_)) => return Ok(Some(entry)),
                Err(Error::Conflict(_)) => match self.read(&target, deadline).await? {
                    Some(newer) => entry = newer,
                    None => return Ok(None),
                },
                Err(error) => return Err(error),
            }
        }
    }
}

#[async_trait]
impl Backend for KubernetesBackend {
    async fn get(&self, key: &Key) -> Result<Option<Entry>, Error> {
        let deadline = self.resources.api.deadline();
        match (key, Target::of(key)) {
            (_, Some(target)) => self.read(&target, deadline).await,
            (Key::Node(name), None) => nodes::get(&self.resources.api, name, deadline).await,
            (_, None) => Ok(None),
        }
    }

    async fn list(&self, scope: &Scope, detail: Detail, from: Option<&str>) -> Result<Page, Error> {
        let deadline = self.resources.api.deadline();
        if *scope == Scope::Nodes {
            return nodes::list(&self.resources.api, detail, from, deadline).await;
        }
        let Some(kind) = Kind::of_scope(scope) else { return Ok(Page::default()) };
        let query = Query { kind, scope, detail, selector: None, start: from.map_or(Start::Latest, Start::Continue) };
        match scope {
            Scope::Affinities { node } => self.affinities(query, node, deadline).await,
            _ => Ok(query.run(&self.resources, deadline).await?.0),
        }
    }

    async fn block_cidrs(
        &self,
        seen: Option<&Revision>,
        from: Option<&str>,
    ) -> Result<(Vec<IpNetwork>, Option<String>), Error> {
        let seen = seen.map(object::uid_and_version).transpose()?;
        let first = seen.map_or(Start::Latest, |(_, version)| Start::NotOlderThan(version));
        let start = from.map_or(first, Start::Continue);
        let query = Query { kind: Kind::Block, scope: &Scope::Blocks, detail: Detail::Keys, selector: None, start };
        let (found, next) = query.names(&self.resources, self.resources.api.deadline()).await?;
        Ok((found.iter().filter_map(|name| names::cidr_of_name(name)).collect(), next))
    }

    async fn commit(&self, writes: &[Write]) -> Result<Vec<Revision>, Error> {
        limits::check_batch(writes)?;
        let deadline = self.resources.api.deadline();
        for write in writes.iter().filter(|write| !matches!(write.key, Key::Node(_))) {
            target_of(&write.key)?;
        }
        let mut revisions = Vec::with_capacity(writes.len());
        for write in writes {
            revisions.push(self.write(write, deadline).await?);
        }
        Ok(revisions)
    }

    fn watch(&self, scope: Scope) -> BoxStream<'static, Event<Key, Entry>> {
        if scope == Scope::Nodes {
            let collection = Collection::Plain(self.resources.api.clone(), nodes::collection());
            return watch::watch(collection, limits::OBJECTS_A_PAGE, |name, item| {
                Some((Key::Node(name.name), nodes::listed(item)))
            });
        }
        let Some(kind) = Kind::of_scope(&scope) else {
            return stream::iter([Event::Listing, Event::Listed]).chain(stream::pending()).boxed();
        };
        let collection = Collection::Calico { resources: self.resources.clone(), kind };
        watch::watch(collection, limits::page_size(&scope, Detail::Values), move |_, item| {
            let object = Object::new(kind, serde_json::from_str(item.get()).ok()?);
            let key = object.key().filter(|key| scope.contains(key))?;
            let entry = (!object.is_gone()).then(|| object.into_entry(key.clone()));
            Some((key, entry.and_then(|entry| entry.inspect_err(|error| log::warn!("{error}")).ok())))
        })
    }
}

fn target_of(key: &Key) -> Result<Target<'_>, Error> {
    Target::of(key)
        .ok_or_else(|| Error::Rejected(format!("the Kubernetes datastore cannot write {key}; use etcd or local")))
}

fn accepted(target: &Target<'_>, reply: &Reply) -> Result<(), Error> {
    match reply.code {
        code if code.is_success() => Ok(()),
        StatusCode::CONFLICT | StatusCode::NOT_FOUND => Err(Error::Conflict(target.key.clone())),
        _ => Err(reply.refusal()),
    }
}
