//! The Kubernetes API: a small client, and the backend that keeps objects in Calico's custom resources.

mod api;
mod backend;
mod config;
mod crds;
mod exchange;
mod groups;
mod list;
mod names;
mod object;
mod path;
mod spec;
mod transport;

pub use api::{Api, Patched};
pub use backend::KubernetesBackend;
pub use crds::crds;
pub use path::ApiPath;
