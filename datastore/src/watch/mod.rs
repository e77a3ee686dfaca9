//! Following a list as it changes.

mod event;
pub(crate) mod feed;
mod mirror;

pub use event::Event;
pub use mirror::Mirror;
