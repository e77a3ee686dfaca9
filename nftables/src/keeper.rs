//! Keeps one table in the kernel as it is described.

use std::collections::BTreeMap;
use std::net::IpAddr;

use crate::batch::{Batch, invalid};
use crate::element::bounds;
use crate::expression::checked_name;
use crate::found::{Found, INET, read_addresses, read_counters, read_element_counts};
use crate::journal::{Journal, replacement};
use crate::plan::Plan;
use crate::socket::Socket;
use crate::{Change, Count, Error, Key, Monitor, Set, Table};

/// The owner of one `inet` table. Each call is one atomic batch, which the kernel has finished when it returns.
/// After an error, the kernel and [`Self::table`] are as they were. Dropping it leaves the table in force.
pub struct Keeper {
    name: String,
    socket: Socket,
    table: Table,
    /// Whether the kernel has been given `table`.
    installed: bool,
}

impl Keeper {
    /// Changes nothing yet.
    pub fn open(name: &str) -> Result<Self, Error> {
        checked_name(name).map_err(invalid("a table's name"))?;
        Ok(Self { name: name.to_owned(), socket: Socket::open()?, table: Table::default(), installed: false })
    }

    pub fn table(&self) -> &Table {
        &self.table
    }

    /// Sends the difference from the last table. The first call takes over what an earlier process left.
    pub fn apply(&mut self, table: Table) -> Result<(), Error> {
        self.update(replacement(&self.table, table))
    }

    /// Like [`Self::apply`], at a cost that depends on the changes and not on the table.
    pub fn update(&mut self, changes: impl IntoIterator<Item = Change>) -> Result<(), Error> {
        let mut journal = Journal::default();
        let edited = changes.into_iter().try_for_each(|change| journal.edit(&mut self.table, change));
        let outcome = edited.and_then(|()| self.send(&journal));
        match outcome {
            Ok(()) => self.installed = true,
            Err(_) => journal.undo(&mut self.table),
        }
        outcome
    }

    /// Undoes what others have done to the table. Before the first change it does nothing.
    pub fn repair(&mut self) -> Result<(), Error> {
        if self.installed { self.converge() } else { Ok(()) }
    }

    /// Tells of others' changes to the table from now on. Call it inside a tokio runtime.
    pub fn monitor(&self) -> Result<Monitor, Error> {
        let name = self.name.clone();
        Monitor::open(move |family, table| family == INET && table == name)
    }

    pub fn counters(&mut self) -> Result<BTreeMap<String, Count>, Error> {
        let counters = read_counters(&self.socket, &self.name).map_err(Error::during("read nftables counters"))?;
        Ok(counters.into_iter().collect())
    }

    /// The counts of a set made [`crate::Set::with_counters`]. Each lasts as long as its element.
    pub fn element_counts(&mut self, set: &str) -> Result<BTreeMap<Key, Count>, Error> {
        let Some(Set { shape, elements }) = self.table.sets.get(set) else { return Ok(BTreeMap::new()) };
        let counts =
            read_element_counts(&self.socket, &self.name, set).map_err(Error::during("read a set's counters"))?;
        Ok(elements.keys().filter_map(|key| Some((key.clone(), *counts.get(&bounds(shape, key)?.0)?))).collect())
    }

    /// What the kernel has now, perhaps from an earlier process, in the wanted sets whose keys start with an address.
    pub fn found_addresses(&self, is_wanted: impl Fn(&str) -> bool) -> Result<BTreeMap<String, Vec<IpAddr>>, Error> {
        read_addresses(&self.socket, &self.name, is_wanted).map_err(Error::during("read the nftables sets"))
    }

    /// Deletes the table, if the kernel has it.
    pub fn remove(&mut self) -> Result<(), Error> {
        let mut batch = Batch::new(INET, &self.name);
        batch.delete_table_if_present();
        batch.commit(&self.socket)?;
        (self.table, self.installed) = (Table::default(), false);
        Ok(())
    }

    fn send(&self, journal: &Journal) -> Result<(), Error> {
        if !self.installed {
            return self.converge();
        }
        match self.commit(Plan::after(journal, &self.table)?, |_| {}) {
            // The table may have been tampered with a moment ago.
            Err(error @ Error::Refused { .. }) => {
                log::debug!("{error}; comparing the whole table");
                self.converge()
            }
            outcome => outcome,
        }
    }

    fn converge(&self) -> Result<(), Error> {
        let found = Found::read(&self.socket, &self.name).map_err(Error::during("read the nftables ruleset"));
        let in_place = found.and_then(|found| self.commit(Plan::converging(&found, &self.table)?, Batch::add_table));
        let Err(error) = in_place else { return Ok(()) };
        log::debug!("{error}; replacing the whole table");
        self.commit(Plan::converging(&Found::default(), &self.table)?, |batch| {
            batch.delete_table_if_present();
            batch.add_table();
        })
    }

    fn commit<'a>(&'a self, plan: Plan, first: impl FnOnce(&mut Batch<'a>)) -> Result<(), Error> {
        let mut batch = Batch::new(INET, &self.name);
        first(&mut batch);
        plan.write(&mut batch)?;
        batch.commit(&self.socket)
    }
}
