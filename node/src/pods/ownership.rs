//! Which records are in the agent's datastore. A node's other networks may use others, or `local`. Pure.

use std::collections::BTreeSet;

use tortie_attachments::{Datastore, Record};

pub struct Ownership {
    ours: Datastore,
    /// Other names for it, each proved by a booking found in it.
    aliases: BTreeSet<Datastore>,
    /// The ADDs whose records name no datastore, and whose bookings were found in ours.
    attempts: BTreeSet<String>,
    /// A DEL that finds no record knows only its network.
    networks: BTreeSet<String>,
}

impl Ownership {
    pub fn new(ours: Datastore) -> Self {
        Self { ours, aliases: BTreeSet::new(), attempts: BTreeSet::new(), networks: BTreeSet::new() }
    }

    /// `records` are all that the node has, each with whether our datastore holds a booking of its.
    pub fn learn(&mut self, records: &[(&Record, bool)]) {
        self.attempts.retain(|attempt| records.iter().any(|(record, _)| record.holder.attempt == *attempt));
        for (record, _) in records.iter().filter(|(record, is_booked)| *is_booked && may_be_ours(record)) {
            match &record.datastore {
                Some(name) => self.aliases.insert(name.clone()),
                None if record.is_stand_in() => self.networks.insert(record.holder.network.clone()),
                None => self.attempts.insert(record.holder.attempt.clone()),
            };
        }
        let made_by_adds = records.iter().map(|(record, _)| *record).filter(|record| !record.is_stand_in());
        let (ours, others): (Vec<&Record>, Vec<&Record>) = made_by_adds.partition(|record| self.covers(record));
        self.networks.extend(ours.iter().map(|record| record.holder.network.clone()));
        others.iter().for_each(|record| _ = self.networks.remove(&record.holder.network));
    }

    pub fn covers(&self, record: &Record) -> bool {
        match &record.datastore {
            Some(name) => name.shares_a_server_with(&self.ours) || self.aliases.contains(name),
            None if record.is_stand_in() => self.networks.contains(&record.holder.network),
            None => self.attempts.contains(&record.holder.attempt),
        }
    }
}

pub fn may_be_ours(record: &Record) -> bool {
    record.datastore != Some(Datastore::Local)
}

#[cfg(test)]
mod tests {
    use tortie_attachments::Attachment;

    use super::*;

    fn etcd(server: &str) -> Option<Datastore> {
        Some(Datastore::Etcd(vec![server.to_owned()]))
    }

    fn record(network: &str, attempt: &str, datastore: Option<Datastore>) -> Record {
        let attachment = Attachment { network: network.into(), container_id: "c".into(), interface: "eth0".into() };
        let mut record = Record::unknown(&attachment, None);
        (record.holder.attempt, record.datastore) = (attempt.into(), datastore);
        record
    }

    #[test]
    fn another_name_counts_once_a_booking_proves_it_and_goes_on_counting_after_a_restore() {
        let mut ownership = Ownership::new(etcd("a").unwrap());
        let [named, aliased, local] = [etcd("a"), etcd("b"), Some(Datastore::Local)].map(|name| record("n", "1", name));
        ownership.learn(&[(&named, false), (&aliased, false), (&local, true)]);
        assert_eq!([&named, &aliased, &local].map(|record| ownership.covers(record)), [true, false, false]);
        ownership.learn(&[(&aliased, true)]);
        ownership.learn(&[(&aliased, false)]);
        assert!(ownership.covers(&record("n", "2", etcd("b"))));
    }

    #[test]
    fn a_record_that_names_no_datastore_needs_a_proof_of_its_own() {
        let mut ownership = Ownership::new(etcd("a").unwrap());
        let (proved, other) = (record("n", "1", None), record("n", "2", None));
        ownership.learn(&[(&proved, true), (&other, false)]);
        assert!(ownership.covers(&proved) && !ownership.covers(&other));
    }

    #[test]
    fn a_stand_in_goes_with_its_network_until_that_moves_elsewhere() {
        let (mut ownership, stand_in) = (Ownership::new(etcd("a").unwrap()), record("n", "", None));
        ownership.learn(&[(&record("m", "1", etcd("a")), true), (&stand_in, false)]);
        assert!(!ownership.covers(&stand_in));
        ownership.learn(&[(&record("n", "2", etcd("a")), true)]);
        assert!(ownership.covers(&stand_in));
        ownership.learn(&[(&record("n", "3", Some(Datastore::Local)), false)]);
        assert!(!ownership.covers(&stand_in));
    }
}
