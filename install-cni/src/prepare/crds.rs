//! Creates CRDs, and never changes one: that could prune Calico's fields from every object.

use std::time::{Duration, Instant};

use serde::de::IgnoredAny;
use serde_json::Value;
use tortie_datastore::ApiGroup;
use tortie_datastore::kubernetes::{Api, ApiPath, crds};

use crate::error::Error;
use crate::report;

const COLLECTION: [&str; 4] = ["apis", "apiextensions.k8s.io", "v1", "customresourcedefinitions"];
const PATIENCE: Duration = Duration::from_secs(30);

/// Returns the group that the cluster's objects are in.
pub async fn create_missing(api: &Api) -> Result<ApiGroup, Error> {
    // Adding the older group to such a cluster would make every plugin switch to it, and find it empty.
    if get(api, "ippools.crd.projectcalico.org").await?.is_none()
        && get(api, "ippools.projectcalico.org").await?.is_some()
    {
        return Ok(ApiGroup::V3);
    }
    let mut pending = Vec::new();
    for crd in crds() {
        let name = crd["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        let found = get(api, &name).await?;
        if found.is_none() && api.create::<IgnoredAny>(&ApiPath::new(COLLECTION), &crd).await?.is_some() {
            report::line(format_args!("created the CRD {name}"));
        }
        pending.extend((!is_established(found)).then_some(name));
    }
    let started = Instant::now();
    for name in pending {
        while !is_established(get(api, &name).await?) {
            if started.elapsed() > PATIENCE {
                return Err(Error::CrdNotServed(name));
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
    Ok(ApiGroup::V1)
}

async fn get(api: &Api, name: &str) -> Result<Option<Value>, Error> {
    Ok(api.get(&ApiPath::new(COLLECTION.into_iter().chain([name]))).await?)
}

fn is_established(crd: Option<Value>) -> bool {
    let holds = |condition: &Value| condition["type"] == "Established" && condition["status"] == "True";
    crd.unwrap_or_default()["status"]["conditions"].as_array().is_some_and(|conditions| conditions.iter().any(holds))
}
