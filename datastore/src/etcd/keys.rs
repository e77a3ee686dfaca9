//! Keys as etcd holds them.

use etcd_client::KeyValue;

use crate::layout::{self, Location};
use crate::{Key, Scope};

pub fn path_of(key: &Key) -> String {
    let mut location = Location::of_key(key);
    // The last name runs to the end of the key, so it needs no escaping and matches Calico's whatever it holds.
    let last = location.names.pop().unwrap_or_default();
    folder(&location) + &last
}

pub fn prefix_of(scope: &Scope) -> String {
    folder(&Location::of_scope(scope))
}

/// The first key after all those that start with `prefix`, which ends in a slash.
pub fn end_of(prefix: &str) -> String {
    format!("{}0", prefix.strip_suffix('/').unwrap_or(prefix))
}

pub fn key_of_pair(scope: &Scope, prefix: &str, pair: &KeyValue) -> Option<Key> {
    let key = pair.key_str().ok().and_then(|path| key_at(scope, prefix, path));
    if key.is_none() {
        log::warn!("ignoring the etcd key {:?}, which names no object", String::from_utf8_lossy(pair.key()));
    }
    key
}

fn key_at(scope: &Scope, prefix: &str, path: &str) -> Option<Key> {
    let mut names: Vec<String> = path.strip_prefix(prefix)?.splitn(layout::depth(scope), '/').map(Into::into).collect();
    for name in names.iter_mut().rev().skip(1) {
        *name = name.replace("%2F", "/").replace("%25", "%");
    }
    layout::key_below(scope, &names).filter(|key| path_of(key) == path)
}

/// No node or namespace name that Calico accepts is changed by the escaping.
fn folder(location: &Location) -> String {
    let escaped = location.names.iter().map(|name| name.replace('%', "%25").replace('/', "%2F"));
    escaped.fold(format!("/{}/", location.folder), |path, name| path + &name + "/")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_names_give_a_key_in_their_scopes_range_that_leads_back_to_them(
            namespace in "(a|/|%|2F|25){0,6}",
            name in "(a|/|%|2F|25|网){0,6}",
        ) {
            let key = Key::Endpoint { namespace, name };
            let (path, prefix) = (path_of(&key), prefix_of(&Scope::Endpoints));
            prop_assert!(prefix <= path && path < end_of(&prefix));
            prop_assert_eq!(key_at(&Scope::Endpoints, &prefix, &path), Some(key));
        }
    }
}
