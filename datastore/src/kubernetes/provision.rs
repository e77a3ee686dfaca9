//! Creates CRDs, and never changes one: that could prune Calico's fields from every object.

use std::time::{Duration, Instant};

use serde::de::IgnoredAny;
use serde_json::Value;

use super::{Api, ApiPath};
use crate::{ApiGroup, Error};

const COLLECTION: [&str; 4] = ["apis", "apiextensions.k8s.io", "v1", "customresourcedefinitions"];
const PATIENCE: Duration = Duration::from_secs(30);

/// The group that the cluster's objects are in, if it has the CRDs of either.
pub async fn installed_group(api: &Api) -> Result<Option<ApiGroup>, Error> {
    if get(api, "ippools.crd.projectcalico.org").await?.is_some() {
        return Ok(Some(ApiGroup::V1));
    }
    Ok(get(api, "ippools.projectcalico.org").await?.map(|_| ApiGroup::V3))
}

/// Waits until all are served, and returns the group that the cluster's objects are in. `created` is told each name.
pub async fn create_missing_crds(api: &Api, crds: Vec<Value>, created: impl Fn(&str)) -> Result<ApiGroup, Error> {
    // Adding the older group to such a cluster would make every plugin switch to it, and find it empty.
    if installed_group(api).await? == Some(ApiGroup::V3) {
        return Ok(ApiGroup::V3);
    }
    let mut pending = Vec::new();
    for crd in crds {
        let name = crd["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        let found = get(api, &name).await?;
        if found.is_none() && api.create::<IgnoredAny>(&ApiPath::new(COLLECTION), &crd).await?.is_some() {
            created(&name);
        }
        pending.extend((!is_established(found)).then_some(name));
    }
    let started = Instant::now();
    for name in pending {
        while !is_established(get(api, &name).await?) {
            if started.elapsed() > PATIENCE {
                let problem = format!("the API server has not begun to serve {name} after 30 s; see that CRD's status");
                return Err(Error::Unavailable(problem));
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
    Ok(ApiGroup::V1)
}

async fn get(api: &Api, name: &str) -> Result<Option<Value>, Error> {
    api.get(&ApiPath::new(COLLECTION.into_iter().chain([name]))).await
}

fn is_established(crd: Option<Value>) -> bool {
    let holds = |condition: &Value| condition["type"] == "Established" && condition["status"] == "True";
    crd.unwrap_or_default()["status"]["conditions"].as_array().is_some_and(|conditions| conditions.iter().any(holds))
}
