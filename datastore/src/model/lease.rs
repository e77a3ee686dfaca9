use serde::{Deserialize, Serialize};

use crate::Object;

/// Says which agent does a job. Its fields are those of a Kubernetes Lease's spec.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Lease {
    pub holder_identity: Option<String>,
    pub lease_duration_seconds: Option<u32>,
    pub renew_time: Option<String>,
}

impl Object for Lease {}
