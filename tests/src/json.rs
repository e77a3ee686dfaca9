use serde_json::Value;

/// `base` with a JSON merge patch applied: objects merge, null removes a key, and anything else replaces.
pub fn merged(base: &Value, patch: Value) -> Value {
    let Value::Object(changes) = patch else { return patch };
    let mut result = base.as_object().cloned().unwrap_or_default();
    for (key, change) in changes {
        let before = result.remove(&key).unwrap_or_default();
        if !change.is_null() {
            result.insert(key, merged(&before, change));
        }
    }
    Value::Object(result)
}
