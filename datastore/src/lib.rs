//! Calico's v3 objects behind one small interface: get, list and compare-and-swap.
//!
//! [`Store`] is the typed face. A [`Backend`] moves bytes: always the JSON that Calico keeps in etcd, whatever
//! form the backend stores it in.

mod backend;
mod error;
mod key;
pub mod model;
mod settings;
mod store;

pub use backend::{Backend, Change, Detail, Entry, Page, Revision, Write};
pub use error::Error;
pub use key::{Key, Scope};
pub use settings::{ApiGroup, EtcdSettings, KubernetesSettings, Secret};
pub use store::{Object, Scan, Store, Stored};
