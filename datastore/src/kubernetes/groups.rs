//! Sends requests to whichever API group serves Calico's resources.

use http::{Method, StatusCode};
use serde::Deserialize;
use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::exchange::{Reply, Request};
use super::names::{self, Kind};
use super::{Api, ApiPath};
use crate::{ApiGroup, Error};

pub struct Resources {
    pub api: Api,
    /// Configured, or discovered. While it is unknown we try v1, so that the usual cluster needs no discovery.
    group: OnceCell<ApiGroup>,
}

#[derive(Deserialize)]
struct GroupList {
    groups: Vec<Group>,
}

#[derive(Deserialize)]
struct Group {
    name: String,
}

impl Resources {
    pub fn new(api: Api, group: Option<ApiGroup>) -> Self {
        Self { api, group: OnceCell::new_with(group) }
    }

    pub fn group(&self) -> ApiGroup {
        self.group.get().copied().unwrap_or(ApiGroup::V1)
    }

    /// A 404 in the reply means that the object is missing. A missing CRD is an error, except to a read of an optional
    /// kind.
    pub async fn send(
        &self,
        kind: Kind,
        deadline: Instant,
        request: impl Fn(ApiGroup) -> Result<Request, Error>,
    ) -> Result<Reply, Error> {
        let mut group = self.group();
        let mut reply = self.api.send(&request(group)?, deadline).await?;
        // Rights are checked before routing, so a role that covers only v3 gets 403 where others get 404.
        if reply.code == StatusCode::FORBIDDEN || reply.is_not_served() {
            let served = *self.group.get_or_try_init(|| self.discover(deadline)).await?;
            if served != group {
                group = served;
                reply = self.api.send(&request(group)?, deadline).await?;
            }
        }
        if reply.is_not_served() && !(kind.is_optional() && request(group)?.method == Method::GET) {
            let (group_name, version) = names::group_and_version(group);
            let fix = match group {
                _ if kind.is_optional() => "install Calico's CRDs",
                ApiGroup::V1 => "apply deploy/crds.yaml",
                ApiGroup::V3 => {
                    "install Calico's CRDs for that group, or unset calico_api_group and apply deploy/crds.yaml"
                }
            };
            let plural = kind.names(group).1;
            return Err(Error::Misconfigured(format!(
                "the Kubernetes API has no {plural} in {group_name}/{version}; {fix}"
            )));
        }
        Ok(reply)
    }

    /// Calico's rule: v3 only if it is there and v1 is not. Beside v1, the v3 group is an aggregated view of it.
    async fn discover(&self, deadline: Instant) -> Result<ApiGroup, Error> {
        let reply = self.api.send(&Request::get(ApiPath::new(["apis"])), deadline).await?;
        let groups = reply.parse::<GroupList>().map(|list| list.groups).unwrap_or_default();
        let has = |group| groups.iter().any(|served| served.name == names::group_and_version(group).0);
        Ok(if has(ApiGroup::V3) && !has(ApiGroup::V1) { ApiGroup::V3 } else { ApiGroup::V1 })
    }
}
