//! Keeps the kernel's table in step with the planner.

use std::mem;
use std::net::IpAddr;

use tortie_nftables::{Error, Keeper};
use tortie_policy::{Planner, Records, Update};

use super::feed::Feed;
use super::inherited;
use super::local::usual_link;
use super::table::{self, Style, Writer};

pub struct Enforcer {
    pub planner: Planner,
    pub pods: Feed,
    pub namespaces: Feed,
    pub policies: Feed,
    pub keeper: Keeper,
    pub writer: Writer,
    /// Whether the keeper has been given every update of the planner.
    is_in_step: bool,
    is_first_update: bool,
    /// Kept until rules without them are in force.
    vacated: Vec<IpAddr>,
    is_tampered: bool,
    was_repaired: bool,
    /// Whether the kernel holds all that the planner has been told.
    pub is_in_force: bool,
}

impl Enforcer {
    pub fn new(node: &str, style: Style) -> Result<Self, Error> {
        let (keeper, mut writer) = (Keeper::open(table::NAME)?, Writer::new(style));
        writer.set_nodes(inherited::nodes(&keeper));
        Ok(Self {
            planner: Planner::new(node, usual_link),
            pods: Feed::unread(),
            namespaces: Feed::unread(),
            policies: Feed::unread(),
            keeper,
            writer,
            is_first_update: true,
            vacated: Vec::new(),
            is_in_step: false,
            is_tampered: false,
            was_repaired: false,
            is_in_force: false,
        })
    }

    pub fn feeds(&self) -> [&Feed; 3] {
        [&self.pods, &self.namespaces, &self.policies]
    }

    /// Half a list of policies could hold the end of one and not the start of its successor.
    pub fn has_whole_view(&self) -> bool {
        self.feeds().iter().all(|feed| feed.is_synced) && !self.policies.is_listing
    }

    pub fn note_tampering(&mut self) {
        self.is_tampered = true;
    }

    pub fn repair(&mut self) -> Result<(), Error> {
        if self.is_tampered {
            self.keeper.repair()?;
            (self.is_tampered, self.was_repaired) = (false, true);
        }
        Ok(())
    }

    /// One atomic batch. After a failure the kernel keeps its last rules, and the next call starts afresh.
    pub fn enforce(&mut self, records: &dyn Records) -> Result<Update, Error> {
        let mut update = self.planner.update(records);
        self.vacated.append(&mut update.vacated);
        if mem::take(&mut self.is_first_update) {
            self.vacated.extend(inherited::vacated(&self.keeper, &self.planner));
        }
        let was_in_step = mem::take(&mut self.is_in_step);
        let changes = self.writer.changes(self.keeper.table(), &self.planner, was_in_step.then_some(&update));
        if !changes.is_empty() {
            self.keeper.update(changes)?;
        }
        self.is_in_step = true;
        update.vacated = mem::take(&mut self.vacated);
        // Connections may have been opened, and counters lost, while the table was damaged.
        update.layout_changed |= mem::take(&mut self.was_repaired) || !was_in_step;
        self.writer.note_written(&self.planner, &update, was_in_step);
        Ok(update)
    }
}
