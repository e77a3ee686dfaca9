//! Which datastore a record's addresses and endpoint are in. A node's networks need not share one.

use serde::{Deserialize, Serialize};

/// Servers are named without scheme or credentials.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Datastore {
    Local,
    /// The endpoints, or the domain that lists them.
    Etcd(Vec<String>),
    Kubernetes(String),
}

impl Datastore {
    pub fn etcd<'a>(endpoints: impl IntoIterator<Item = &'a String>) -> Self {
        Self::Etcd(endpoints.into_iter().map(|endpoint| bare(endpoint)).collect())
    }

    pub fn kubernetes(server: &str) -> Self {
        Self::Kubernetes(bare(server))
    }

    /// Whether both name one server. A server has many names, so a no proves nothing.
    pub fn shares_a_server_with(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Etcd(ours), Self::Etcd(theirs)) => ours.iter().any(|server| theirs.contains(server)),
            (Self::Kubernetes(ours), Self::Kubernetes(theirs)) => ours == theirs,
            _ => false,
        }
    }
}

fn bare(url: &str) -> String {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    rest.rsplit('@').next().unwrap_or(rest).trim().trim_end_matches('/').to_ascii_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_server_in_common_is_enough_however_its_url_is_written() {
        let etcd = |urls: [&str; 2]| Datastore::etcd(&urls.map(str::to_owned));
        let ours = etcd(["https://A:2379/", "b:2379"]);
        assert!(ours.shares_a_server_with(&etcd(["c:2379", "a:2379"])));
        assert!(!ours.shares_a_server_with(&etcd(["c:2379", "a:2380"])));
        assert!(!ours.shares_a_server_with(&Datastore::kubernetes("a:2379")));
        assert_eq!(Datastore::kubernetes("https://user:secret@a:443"), Datastore::Kubernetes("a:443".into()));
    }
}
