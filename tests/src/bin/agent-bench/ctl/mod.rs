//! `tortiectl` in large clusters.

pub mod ipam;
pub mod migrate;
