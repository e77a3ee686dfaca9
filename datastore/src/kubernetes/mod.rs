//! The Kubernetes API: a small client, and the backend that keeps objects in Calico's custom resources.

mod api;
mod backend;
mod config;
mod crds;
mod exchange;
mod groups;
mod lines;
mod list;
mod names;
mod nodes;
mod object;
mod path;
mod spec;
mod transport;
mod watch;

pub use api::{Api, Patched};
pub use backend::KubernetesBackend;
pub use crds::crds;
pub use path::ApiPath;
pub use watch::ObjectName;
