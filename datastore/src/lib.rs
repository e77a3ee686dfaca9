//! Calico's v3 objects behind one small interface: get, list, watch and compare-and-swap.
//!
//! [`Store`] is the typed face. A [`Backend`] moves bytes: always the JSON that Calico keeps in etcd, whatever
//! form the backend stores it in.

mod backend;
mod error;
pub mod etcd;
mod key;
pub mod kubernetes;
mod layout;
mod limits;
pub mod local;
pub mod model;
pub mod moving;
mod settings;
mod store;
mod text;
mod tls;
mod watch;

pub use backend::{Backend, Change, Detail, Entry, Page, Revision, Write};
pub use error::Error;
pub use key::{CalicoKind, Key, Scope};
pub use settings::{ApiGroup, EtcdSettings, KubernetesSettings, Secret};
pub use store::{Object, Scan, Store, Stored};
pub use text::printable;
pub use watch::{Event, Mirror};
