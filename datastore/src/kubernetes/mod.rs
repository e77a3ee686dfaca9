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
mod provision;
mod spec;
mod table;
mod transport;
mod watch;

pub use api::{Api, Patched};
pub use backend::KubernetesBackend;
pub use config::server_of;
pub use crds::{crds, felix_crd};
pub use path::ApiPath;
pub use provision::{create_missing_crds, installed_group};
pub use watch::ObjectName;
