//! What NetworkPolicy means: the verdict for a flow, and the rules for a node.
