//! Kubernetes' objects, where they are read as plain JSON.

use serde_json::Value;

/// None if it is absent, or no list.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Of a Pod or a Node.
pub fn is_ready(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_null()
        && items(&object["status"]["conditions"]).any(|it| it["type"] == "Ready" && it["status"] == "True")
}
