//! What Tortie keeps on a node. `docs/architecture.md` gives the format.

mod dir;
mod lock;
mod record;

pub use dir::{Entry, Folder, Journal, StateDir};
pub use lock::{ContainerLocks, Turn};
pub use record::{Loaded, Record, RecordName};
