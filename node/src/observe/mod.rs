//! How the agent shows what it is doing: its log, probes, metrics and Kubernetes Events.

mod events;
mod health;
mod logging;
mod metrics;
mod server;

pub use events::{Events, Subject, post_events};
pub use health::Health;
pub use logging::start_logging;
pub use metrics::{Labels, Metrics};
pub use server::serve;
