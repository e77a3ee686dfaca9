//! Links that are being made. Their rules go into the kernel meanwhile, and not only once their records are finished.

use std::cell::RefCell;

use tokio::sync::watch;
use tortie_attachments::Record;
use tortie_policy::Attachment;

use super::{Policy, local};

#[derive(Default)]
pub struct Arrivals {
    links: RefCell<Vec<Attachment>>,
    pub changed: watch::Sender<()>,
}

/// Counts until it is dropped.
pub struct Arrival<'a>(&'a Arrivals, Option<Attachment>);

impl Arrivals {
    pub fn all(&self) -> Vec<Attachment> {
        self.links.borrow().clone()
    }
}

impl Policy {
    pub fn expect(&self, record: &Record) -> Arrival<'_> {
        let attachment = local::attachment(record);
        self.arrivals.links.borrow_mut().extend(attachment.clone());
        self.arrivals.changed.send_replace(());
        Arrival(&self.arrivals, attachment)
    }
}

impl Drop for Arrival<'_> {
    fn drop(&mut self) {
        self.0.links.borrow_mut().retain(|link| Some(link) != self.1.as_ref());
        self.0.changed.send_replace(());
    }
}
