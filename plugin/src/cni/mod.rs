//! The CNI protocol: what a runtime sends, and what it gets back.

mod args;
mod environment;
mod names;
mod result;
mod version;

pub use args::CniArgs;
pub use environment::{Command, Variables, is_called_by_runtime, process_variables};
pub use names::{attachment_in, check_name};
pub use result::{Address, CniResult, Dns, Interface, Route};
pub use tortie_attachments::Attachment;
pub use tortie_wiring::Mac;
pub use version::Version;
