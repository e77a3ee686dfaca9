//! Whether a node is deleted. Having no Node is not enough, since a host that only runs the plugin never has one. Pure.

use crate::Allocation;

/// What fresh reads say of a name that holds blocks or addresses.
#[derive(Clone, Copy, Debug, Default)]
pub struct Evidence {
    pub on_etcd: bool,
    /// The datastore has a Node of that name.
    pub is_recorded: bool,
    /// Whether Kubernetes has the Node that the record refers to, or with no record, one of the same name. `None` if
    /// there is no Kubernetes, or the record refers to no Node.
    pub in_kubernetes: Option<bool>,
    /// This agent saw its Node go.
    pub was_seen_to_go: bool,
    /// Only a node with a Node is given a tunnel address, or keeps a reserve.
    pub has_tunnel: bool,
    /// It has containers that are not pods.
    pub has_plain_containers: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Deleted,
    /// It exists, or nothing shows that it ever had a Node.
    Spared,
    /// A Kubernetes node that etcd has no Node for. Unless one is written, its deletion could not be told later.
    Unrecorded,
}

impl Evidence {
    pub fn of_holdings(allocations: &[Allocation]) -> Self {
        let is_tunnel =
            |held: &Allocation| held.owner.attribute("type").is_some_and(|it| it.ends_with("TunnelAddress"));
        Self {
            has_tunnel: allocations.iter().any(|held| is_tunnel(held) || held.is_reserve()),
            has_plain_containers: allocations.iter().any(|held| held.pod().is_none() && held.container().is_some()),
            ..Self::default()
        }
    }

    pub fn verdict(self) -> Verdict {
        let had_a_node = self.was_seen_to_go || self.has_tunnel || (!self.on_etcd && !self.has_plain_containers);
        match (self.is_recorded, self.in_kubernetes) {
            (true, Some(false)) => Verdict::Deleted,
            (true, _) => Verdict::Spared,
            (false, Some(true)) => Verdict::Unrecorded,
            (false, _) if had_a_node => Verdict::Deleted,
            (false, _) => Verdict::Spared,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn on_etcd_a_host_with_no_node_is_deleted_only_if_it_is_known_to_have_had_one() {
        for in_kubernetes in [None, Some(false)] {
            let stranger = Evidence { on_etcd: true, in_kubernetes, ..Evidence::default() };
            assert_eq!(stranger.verdict(), Verdict::Spared);
            assert_eq!(Evidence { has_tunnel: true, ..stranger }.verdict(), Verdict::Deleted);
            assert_eq!(Evidence { was_seen_to_go: true, ..stranger }.verdict(), Verdict::Deleted);
        }
    }

    #[test]
    fn on_etcd_kubernetes_has_the_last_word_on_its_own_nodes() {
        let verdict = |is_recorded, in_kubernetes| {
            Evidence { on_etcd: true, is_recorded, in_kubernetes, has_tunnel: true, ..Evidence::default() }.verdict()
        };
        assert_eq!(verdict(true, Some(false)), Verdict::Deleted);
        assert_eq!(verdict(true, Some(true)), Verdict::Spared);
        assert_eq!(verdict(true, None), Verdict::Spared);
        assert_eq!(verdict(false, Some(true)), Verdict::Unrecorded);
    }

    #[test]
    fn on_kubernetes_a_host_with_plain_containers_may_never_have_been_a_node() {
        let host = Evidence { has_plain_containers: true, ..Evidence::default() };
        assert_eq!(Evidence::default().verdict(), Verdict::Deleted);
        assert_eq!(host.verdict(), Verdict::Spared);
        assert_eq!(Evidence { was_seen_to_go: true, ..host }.verdict(), Verdict::Deleted);
    }
}
