//! A node's progress, kept in its own label and annotation.

use serde::Serialize;
use serde_json::{Value, json};
use tortie_bookkeeping::objects::Node;

/// Both DaemonSets select on it.
pub const LABEL: &str = "tortie/network";
/// Is there from the first step of a node's move until after the last.
const MOVING: &str = "tortie/moving";

/// Whose pod a node runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Side {
    Previous,
    Neither,
    Tortie,
}

impl Side {
    pub fn label(self) -> &'static str {
        match self {
            Self::Previous => "previous",
            Self::Neither => "neither",
            Self::Tortie => "tortie",
        }
    }

    pub fn of(node: &Node) -> Option<Self> {
        let label = node.metadata.labels.get(LABEL)?;
        [Self::Previous, Self::Neither, Self::Tortie].into_iter().find(|side| side.label() == label)
    }
}

pub fn is_moving(node: &Node) -> bool {
    node.metadata.annotations.contains_key(MOVING)
}

pub fn is_settled(node: &Node, side: Side) -> bool {
    Side::of(node).unwrap_or(Side::Previous) == side && !is_moving(node)
}

/// The merge patch that puts a node on a side, or with `None` removes our marks.
pub fn mark(side: Option<Side>, moving: bool) -> Value {
    json!({"metadata": {"labels": {LABEL: side.map(Side::label)}, "annotations": {MOVING: moving.then_some("true")}}})
}

/// A node that was left halfway goes first, and the control plane last.
pub fn rank(node: &Node) -> impl Ord + use<> {
    let is_control_plane = node.metadata.labels.contains_key("node-role.kubernetes.io/control-plane");
    (!is_moving(node), is_control_plane, node.metadata.name.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(name: &str, mut object: Value) -> Node {
        object["metadata"]["name"] = name.into();
        object["metadata"]["annotations"].as_object_mut().into_iter().for_each(|all| all.retain(|_, it| !it.is_null()));
        serde_json::from_value(object).unwrap()
    }

    #[test]
    fn a_node_is_settled_only_after_its_last_step() {
        assert!(is_settled(&node("a", json!({"metadata": {"annotations": {}}})), Side::Previous));
        assert!(is_settled(&node("a", mark(Some(Side::Tortie), false)), Side::Tortie));
        for side in [Side::Previous, Side::Tortie] {
            assert!(!is_settled(&node("a", mark(Some(side), true)), side));
        }
    }

    #[test]
    fn a_node_left_halfway_goes_first() {
        let (halfway, waiting) = (mark(Some(Side::Neither), true), mark(Some(Side::Previous), false));
        assert!(rank(&node("z", halfway)) < rank(&node("a", waiting)));
    }
}
