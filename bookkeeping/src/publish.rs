//! Publishing an endpoint, and withdrawing it.

use futures_util::future::try_join_all;
use futures_util::{join, try_join};
use serde_json::json;
use tortie_attachments::Record;
use tortie_datastore::kubernetes::{ApiPath, Patched};
use tortie_datastore::model::Endpoint;
use tortie_datastore::{Change, Entry, Error as StoreError, Key, Store, Write};
use tortie_ipam::PodName;

use crate::Ledger;
use crate::endpoint::{self, ANNOTATION_PREFIX, Publication};
use crate::error::{Error, Result};
use crate::objects::Pod;

const ATTEMPTS: u32 = 8;

/// What is in the store already of all that an ADD will publish.
#[derive(Default)]
pub struct Published {
    endpoint: Option<Entry>,
    lacks_profile: bool,
}

/// The pod whose annotations describe this attachment.
fn annotated_pod(record: &Record) -> Option<&PodName> {
    record.holder.pod.as_ref().filter(|_| record.attachment().is_primary())
}

/// A corrupt endpoint is nobody's, so it is replaced or deleted.
fn readable(entry: &Entry) -> Option<Endpoint> {
    entry.parse().map(|stored| stored.value).inspect_err(|error| log::warn!("{error}")).ok()
}

fn writes(publication: &Publication<'_>, before: Published) -> Vec<Write> {
    let record = publication.record;
    let endpoint = publication.endpoint(before.endpoint.as_ref().and_then(readable));
    let profile_key = Key::Profile(record.holder.network.clone());
    let profile = before.lacks_profile.then(|| Write::create(profile_key, &endpoint::profile(&record.holder)));
    let write = Write::replace(endpoint::key(record), &endpoint, before.endpoint.map(|entry| entry.revision));
    profile.into_iter().chain([write]).collect()
}

impl Ledger {
    pub async fn published(&self, record: &Record, needs_profile: bool) -> Result<Published> {
        let Some(store) = self.endpoint_store().filter(|_| record.host_link.is_some()) else {
            return Ok(Published::default());
        };
        let lacks_profile = async {
            let key = Key::Profile(record.holder.network.clone());
            Ok(needs_profile && store.entry(&key).await?.is_none())
        };
        let key = endpoint::key(record);
        let (endpoint, lacks_profile) = try_join!(store.entry(&key), lacks_profile)?;
        Ok(Published { endpoint, lacks_profile })
    }

    pub async fn publish(&self, publication: &Publication<'_>, before: Published) -> Result<()> {
        let (stored, annotated) = join!(self.store_endpoint(publication, before), self.annotate(publication));
        stored.and(self.excuse_annotation(annotated))
    }

    /// The stored half of [`Self::publish`], for many at once.
    pub async fn store_endpoints(&self, publications: &[Publication<'_>]) -> Result<()> {
        let Some(store) = self.endpoint_store() else { return Ok(()) };
        for batch in publications.chunks(Store::MAX_WRITES / 2) {
            let read = batch.iter().map(|it| self.published(it.record, it.facts.needs_profile));
            let before = try_join_all(read).await?;
            let mut writes: Vec<Write> = batch.iter().zip(before).flat_map(|(it, before)| writes(it, before)).collect();
            // Many may lack one profile.
            writes.sort_by(|a, b| a.key.cmp(&b.key));
            writes.dedup_by(|a, b| a.key == b.key);
            match store.commit(&writes).await {
                Err(StoreError::Conflict(_)) => {}
                outcome => {
                    outcome?;
                    continue;
                }
            }
            for publication in batch {
                let before = self.published(publication.record, publication.facts.needs_profile).await?;
                self.store_endpoint(publication, before).await?;
            }
        }
        Ok(())
    }

    /// Publishes a live attachment again, if the datastore has lost it. Returns whether it had.
    pub async fn republish(&self, record: &Record) -> Result<bool> {
        let Some(facts) = &record.endpoint else { return Ok(false) };
        let before = self.published(record, facts.needs_profile).await?;
        let is_its = |container_id: Option<&String>| container_id == Some(&record.holder.container_id);
        let endpoint = before.endpoint.as_ref().and_then(readable);
        if is_its(endpoint.as_ref().map(|endpoint| &endpoint.spec.container_id)) && !before.lacks_profile {
            return Ok(false);
        }
        let pod = self.pod_of(record).await?;
        let annotated =
            pod.as_ref().and_then(|pod| pod.metadata.annotations.get(&format!("{ANNOTATION_PREFIX}containerID")));
        // Without its Pod, an endpoint would lack the labels that policies select it by.
        if (pod.is_none() && facts.describes_pod)
            || (self.is_kubernetes() && (is_its(annotated) || pod.is_none() || annotated_pod(record).is_none()))
        {
            return Ok(false);
        }
        self.publish(&Publication { record, facts, pod: pod.as_ref() }, before).await.map(|()| true)
    }

    /// Not another Pod of the same name.
    async fn pod_of(&self, record: &Record) -> Result<Option<Pod>> {
        let Some((name, api)) = record.holder.pod.as_ref().zip(self.api()?) else { return Ok(None) };
        let pod: Option<Pod> = api.get(&ApiPath::pod(&name.namespace, &name.name)).await?;
        Ok(pod.filter(|pod| record.pod_uid.as_ref().is_none_or(|recorded| recorded == pod.metadata.runtime_uid())))
    }

    /// Removes what was published for this container. What a newer sandbox of the pod published stays.
    pub async fn withdraw(&self, record: &Record) -> Result<()> {
        let (deleted, cleared) = join!(self.delete_endpoint(record), self.clear_annotations(record));
        // A right that we lack for good must not keep the address booked for good.
        let cleared = cleared.or_else(|error| match error {
            Error::Store(StoreError::Denied(_)) => {
                log::warn!("the pod's annotations stay: {error}");
                Ok(())
            }
            other => Err(other),
        });
        deleted.and(self.excuse_annotation(cleared))
    }

    /// Beside another datastore the annotations are a courtesy, and Calico's role there does not allow them.
    fn excuse_annotation(&self, outcome: Result<()>) -> Result<()> {
        match outcome {
            Err(error @ Error::Store(StoreError::Denied(_))) if !self.is_kubernetes() => log::debug!("{error}"),
            Err(error) if !self.is_kubernetes() => log::warn!("the pod's annotations are not up to date: {error}"),
            other => return other,
        }
        Ok(())
    }

    async fn store_endpoint(&self, publication: &Publication<'_>, mut before: Published) -> Result<()> {
        let Some(store) = self.endpoint_store() else { return Ok(()) };
        let (record, key) = (publication.record, endpoint::key(publication.record));
        for _ in 0..ATTEMPTS {
            match store.commit(&writes(publication, before)).await {
                Err(StoreError::Conflict(_)) => {
                    before = self.published(record, publication.facts.needs_profile).await?
                }
                outcome => return Ok(outcome.map(drop)?),
            }
        }
        Err(StoreError::Conflict(key).into())
    }

    async fn delete_endpoint(&self, record: &Record) -> Result<()> {
        let Some(store) = self.endpoint_store() else { return Ok(()) };
        let key = endpoint::key(record);
        for _ in 0..ATTEMPTS {
            let Some(entry) = store.entry(&key).await? else { return Ok(()) };
            let owner = readable(&entry).map(|endpoint| endpoint.spec.container_id).unwrap_or_default();
            if !owner.is_empty() && owner != record.holder.container_id {
                return Ok(());
            }
            match store.commit(&[Write { key: key.clone(), change: Change::Delete(entry.revision) }]).await {
                Err(StoreError::Conflict(_)) => {}
                outcome => return Ok(outcome.map(drop)?),
            }
        }
        Err(StoreError::Conflict(key).into())
    }

    /// The other half of [`Self::publish`]. It fails with [`Error::TryLater`] if the Pod is gone.
    pub async fn annotate(&self, publication: &Publication<'_>) -> Result<()> {
        let Some((name, pod)) = annotated_pod(publication.record).zip(publication.pod) else { return Ok(()) };
        let Some(api) = self.api()? else { return Ok(()) };
        let networks = publication.networks();
        let annotations = [
            ("containerID", publication.record.holder.container_id.as_str()),
            ("podIP", networks.first().map_or("", String::as_str)),
            ("podIPs", &networks.join(",")),
        ];
        // The uid keeps these off a new pod of the same name.
        let patch = endpoint::annotation_patch(&annotations, json!({ "uid": pod.metadata.uid }));
        match api.patch(&ApiPath::pod_status(&name.namespace, &name.name), &patch).await? {
            Patched::Applied => Ok(()),
            _ => Err(Error::TryLater(format!(
                "pod {name} was deleted while it was being networked; nothing need be done"
            ))),
        }
    }

    async fn clear_annotations(&self, record: &Record) -> Result<()> {
        let Some(name) = annotated_pod(record) else { return Ok(()) };
        let Some(api) = self.api()? else { return Ok(()) };
        for _ in 0..ATTEMPTS {
            let Some(Pod { metadata, .. }) = api.get(&ApiPath::pod(&name.namespace, &name.name)).await? else {
                return Ok(());
            };
            let annotation = |name: &str| {
                metadata.annotations.get(&format!("{ANNOTATION_PREFIX}{name}")).filter(|text| !text.is_empty())
            };
            if annotation("podIP").is_none()
                || annotation("containerID").is_some_and(|id| *id != record.holder.container_id)
            {
                return Ok(());
            }
            let unchanged = json!({ "uid": metadata.uid, "resourceVersion": metadata.resource_version });
            let patch = endpoint::annotation_patch(&[("podIP", ""), ("podIPs", "")], unchanged);
            if api.patch(&ApiPath::pod_status(&name.namespace, &name.name), &patch).await? != Patched::Conflict {
                return Ok(());
            }
        }
        Err(Error::TryLater(format!("pod {name} keeps changing; try again")))
    }
}
