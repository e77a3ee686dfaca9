//! `tortiectl` in large clusters.

mod crowd;
pub mod ipam;
pub mod migrate;
