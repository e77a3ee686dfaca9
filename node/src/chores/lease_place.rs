//! Where the lease is kept: in a Kubernetes Lease, or with no Kubernetes in a key of the datastore.

use serde::{Deserialize, Serialize};
use serde_json::json;
use tortie_datastore::kubernetes::{Api, ApiPath};
use tortie_datastore::model::Lease;
use tortie_datastore::{Error, Key, Revision, Store, Write};

const NAME: &str = "tortie-chores";

pub enum Place<'a> {
    Kubernetes { api: &'a Api, namespace: &'a str },
    Datastore(&'a Store),
}

/// What a write depends on.
#[derive(Clone, PartialEq)]
pub enum Version {
    Absent,
    Stored(Revision),
    Kubernetes(Metadata),
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    resource_version: String,
}

#[derive(Deserialize)]
struct Object {
    metadata: Metadata,
    #[serde(default)]
    spec: Lease,
}

impl Place<'_> {
    /// One that is absent or corrupt has no holder.
    pub async fn read(&self) -> Result<(Lease, Version), Error> {
        let found = match self {
            Self::Kubernetes { api, namespace } => {
                let object = api.get::<Object>(&path(namespace, Some(NAME))).await?;
                object.map(|object| (object.spec, Version::Kubernetes(object.metadata)))
            }
            Self::Datastore(store) => store.entry(&Key::Lease(NAME.to_owned())).await?.map(|entry| {
                (entry.parse().map(|stored| stored.value).unwrap_or_default(), Version::Stored(entry.revision))
            }),
        };
        Ok(found.unwrap_or((Lease::default(), Version::Absent)))
    }

    /// Gives `None` if another writer came first.
    pub async fn write(&self, lease: &Lease, at: &Version) -> Result<Option<Version>, Error> {
        match self {
            Self::Kubernetes { api, namespace } => {
                let written: Option<Object> = match at {
                    Version::Kubernetes(metadata) => {
                        api.patch_and_read(&path(namespace, Some(NAME)), &json!({"metadata": metadata, "spec": lease}))
                            .await?
                    }
                    _ => {
                        api.create(&path(namespace, None), &json!({"metadata": {"name": NAME}, "spec": lease})).await?
                    }
                };
                Ok(written.map(|object| Version::Kubernetes(object.metadata)))
            }
            Self::Datastore(store) => {
                let revision = if let Version::Stored(revision) = at { Some(revision.clone()) } else { None };
                match store.commit(&[Write::replace(Key::Lease(NAME.to_owned()), lease, revision)]).await {
                    Err(Error::Conflict(_)) => Ok(None),
                    outcome => Ok(outcome?.pop().map(Version::Stored)),
                }
            }
        }
    }
}

fn path(namespace: &str, name: Option<&str>) -> ApiPath {
    ApiPath::new(["apis", "coordination.k8s.io", "v1", "namespaces", namespace, "leases"].into_iter().chain(name))
}
