//! Other programs' forward chains. An accept in one table cannot undo a drop in another, so theirs matter too.

mod legacy;
mod legacy_removal;
mod removal;
mod rule;

use std::collections::BTreeMap;
use std::io;

pub use legacy::legacy_forward;
pub use removal::{Author, TableName};
pub use rule::{Action, SeenRule};

use crate::batch::Batch;
use crate::found::{FoundChain, INET};
use crate::message::{Header, Message, Writer};
use crate::socket::Socket;
use crate::uapi::{self, chain, message};
use crate::{Error, Family, Hook, Monitor, Rule};

pub const IPTABLES_TABLE: &str = "filter";
pub const IPTABLES_CHAIN: &str = "FORWARD";

/// A chain on the forward hook.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Forward {
    /// Absent if it sees both.
    pub family: Option<Family>,
    pub table: String,
    pub chain: String,
    pub drops_by_default: bool,
    /// Its own rules, and at least those of every chain that it enters without a condition.
    pub rules: BTreeMap<String, Vec<SeenRule>>,
}

impl Forward {
    pub fn rules_of(&self, chain: &str) -> &[SeenRule] {
        self.rules.get(chain).map_or(&[], Vec::as_slice)
    }

    fn found(item: Message) -> Option<Self> {
        let family = Family::numbered(item.family());
        let (names, found) = (item.attributes(), FoundChain::read(item.attributes()));
        (found.hook == Some(Hook::Forward as u32) && (family.is_some() || item.family() == INET)).then(|| Self {
            family,
            table: names.text(uapi::TABLE).to_owned(),
            chain: names.text(chain::NAME).to_owned(),
            drops_by_default: found.drops_by_default,
            rules: BTreeMap::new(),
        })
    }
}

pub struct Ruleset(Socket);

impl Ruleset {
    pub fn open() -> Result<Self, Error> {
        Socket::open().map(Self)
    }

    /// Tells of others' changes to the tables that `concerns` picks by family and name. Call it inside a tokio runtime.
    pub fn monitor(&self, concerns: fn(Option<Family>, &str) -> bool) -> Result<Monitor, Error> {
        Monitor::open(move |family, table| concerns(Family::numbered(family), table))
    }

    /// Every one, at a cost that grows with the number of chains on the host.
    pub fn forwards(&self) -> Result<Vec<Forward>, Error> {
        let read = || {
            let found = self.0.list(Header::nftables(message::GETCHAIN, 0), |_| {}, Forward::found)?;
            found.into_iter().map(|forward| self.with_rules(forward)).collect::<io::Result<_>>()
        };
        read().map_err(Error::during("read the host's forward chains"))
    }

    /// The `FORWARD` chain of iptables-nft, if it has made one.
    pub fn iptables_forward(&self, family: Family) -> Result<Option<Forward>, Error> {
        let mut found = None;
        let named = |out: &mut Writer| _ = out.text(uapi::TABLE, IPTABLES_TABLE).text(chain::NAME, IPTABLES_CHAIN);
        let header = Header::nftables(message::GETCHAIN, family.number());
        match self.0.get(header, named, |item| found = Forward::found(item)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            outcome => outcome.and_then(|()| found.map(|forward| self.with_rules(forward)).transpose()),
        }
        .map_err(Error::during("read iptables' FORWARD chain"))
    }

    /// In one batch, deletes rules of that chain and adds others: last, or before a rule. All go by their handles.
    pub fn edit_iptables_forward(
        &self,
        family: Family,
        old: &[u64],
        new: &[Rule],
        before: Option<u64>,
    ) -> Result<(), Error> {
        let mut batch = Batch::new(family.number(), IPTABLES_TABLE);
        old.iter().for_each(|handle| batch.delete_rule(IPTABLES_CHAIN, *handle));
        new.iter().zip(1..).try_for_each(|(rule, number)| batch.add_rule(IPTABLES_CHAIN, number, rule, before))?;
        batch.commit(&self.0)
    }

    fn with_rules(&self, mut forward: Forward) -> io::Result<Forward> {
        let header = Header::nftables(message::GETRULE, forward.family.map_or(INET, Family::number));
        let mut unread = vec![forward.chain.clone()];
        while let Some(chain) = unread.pop() {
            if forward.rules.contains_key(&chain) {
                continue;
            }
            let named = |out: &mut Writer| _ = out.text(uapi::TABLE, &forward.table).text(uapi::rule::CHAIN, &chain);
            let rules = self.0.list(header, named, |item| Some(SeenRule::read(item.attributes())))?;
            let entered = rules.iter().filter(|rule| !rule.is_conditional).filter_map(|rule| rule.action.chain());
            unread.extend(entered.map(str::to_owned));
            forward.rules.insert(chain, rules);
        }
        Ok(forward)
    }
}
