//! `migrate from-calico`: what stops it, and its steps on a node.

mod features;
mod node;
