use std::fmt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// The address of an object or a collection on the API server. A name can never lead to another object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ApiPath {
    encoded: String,
    /// False if a segment is one that Kubernetes allows in no name. Such a path is never sent: the server decodes it
    /// before routing, so even an encoded slash would act as a slash.
    can_exist: bool,
}

impl ApiPath {
    /// Any path, by its segments: `["api", "v1", "namespaces", namespace, "configmaps", name]`.
    pub fn new<'a>(segments: impl IntoIterator<Item = &'a str>) -> Self {
        let mut path = Self { encoded: String::new(), can_exist: true };
        for segment in segments {
            path.can_exist &= !matches!(segment, "" | "." | "..") && !segment.contains(['/', '%']);
            path.encoded.push('/');
            path.encoded.extend(utf8_percent_encode(segment, RESERVED));
        }
        path
    }

    pub fn pod(namespace: &str, name: &str) -> Self {
        Self::new(["api", "v1", "namespaces", namespace, "pods", name])
    }

    pub fn pod_status(namespace: &str, name: &str) -> Self {
        Self::new(["api", "v1", "namespaces", namespace, "pods", name, "status"])
    }

    pub fn namespace(name: &str) -> Self {
        Self::new(["api", "v1", "namespaces", name])
    }

    pub fn node(name: &str) -> Self {
        Self::new(["api", "v1", "nodes", name])
    }

    pub fn node_status(name: &str) -> Self {
        Self::new(["api", "v1", "nodes", name, "status"])
    }

    /// Adds a query parameter.
    #[must_use]
    pub fn with_query(mut self, name: &str, value: &str) -> Self {
        self.encoded.push(if self.encoded.contains('?') { '&' } else { '?' });
        self.encoded.extend(utf8_percent_encode(name, RESERVED));
        self.encoded.push('=');
        self.encoded.extend(utf8_percent_encode(value, RESERVED));
        self
    }

    pub(super) fn can_exist(&self) -> bool {
        self.can_exist
    }

    pub(super) fn without_selectors(&self) -> Self {
        Self { encoded: self.without_query().to_owned(), can_exist: self.can_exist }
    }

    pub(super) fn without_query(&self) -> &str {
        self.encoded.split('?').next().unwrap_or_default()
    }
}

impl fmt::Display for ApiPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.encoded)
    }
}
