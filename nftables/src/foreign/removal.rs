//! Takes away the tables and iptables chains of a program that has left the node.

use std::collections::BTreeMap;
use std::fmt;

use super::{Ruleset, SeenRule, legacy_removal};
use crate::batch::Batch;
use crate::message::{Attributes, Header, Message, Writer};
use crate::uapi::{self, chain, expr, extension, message, rule};
use crate::{Error, Family};

const IPTABLES_TABLES: [&str; 4] = ["filter", "nat", "mangle", "raw"];

/// A table of any family. It is shown as `nft` names it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableName {
    family: u8,
    pub name: String,
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let family = match i32::from(self.family) {
            libc::NFPROTO_INET => "inet",
            libc::NFPROTO_IPV4 => "ip",
            libc::NFPROTO_IPV6 => "ip6",
            libc::NFPROTO_ARP => "arp",
            libc::NFPROTO_BRIDGE => "bridge",
            _ => "netdev",
        };
        write!(f, "{family} {}", self.name)
    }
}

/// How a program marks what it puts into iptables. Neither prefix may be empty.
#[derive(Clone, Copy, Debug)]
pub struct Author<'a> {
    pub chain_prefix: &'a str,
    /// Of its rules in others' chains. A jump to one of its chains counts as its own too.
    pub comment_prefix: &'a str,
}

/// An author's part of one table of iptables-nft.
#[derive(Default)]
struct Part {
    chains: Vec<String>,
    /// Those in others' chains: the chain and the handle.
    rules: Vec<(String, u64)>,
}

impl Ruleset {
    pub fn tables(&self) -> Result<Vec<TableName>, Error> {
        let parse =
            |item: Message| Some(TableName { family: item.family(), name: item.attributes().text(uapi::TABLE).into() });
        self.0.list(Header::nftables(message::GETTABLE, 0), |_| {}, parse).map_err(Error::during("list the tables"))
    }

    pub fn delete_table(&self, table: &TableName) -> Result<(), Error> {
        let mut batch = Batch::new(table.family, &table.name);
        batch.delete_table_if_present();
        batch.commit(&self.0)
    }

    /// The tables that hold anything of the author's, in either kind of iptables, such as `ip6tables-legacy nat`.
    pub fn iptables_used_by(&self, author: Author) -> Result<Vec<String>, Error> {
        let mut used = Vec::new();
        for family in Family::BOTH {
            let program = if family == Family::V4 { "iptables" } else { "ip6tables" };
            used.extend(self.parts(family, author)?.keys().map(|table| format!("{program}-nft {table}")));
            let legacy = legacy_removal::tables_used_by(family, author).map_err(Error::during("read legacy iptables"));
            used.extend(legacy?.iter().map(|table| format!("{program}-legacy {table}")));
        }
        Ok(used)
    }

    /// Each table changes in one step. Hold `/run/xtables.lock`, by which the writers of legacy tables take turns.
    pub fn remove_from_iptables(&self, author: Author) -> Result<(), Error> {
        for family in Family::BOTH {
            for (table, part) in self.parts(family, author)? {
                let mut batch = Batch::new(family.number(), table);
                part.rules.iter().for_each(|(chain, handle)| batch.delete_rule(chain, *handle));
                part.chains.iter().for_each(|chain| batch.flush_chain(chain));
                part.chains.iter().for_each(|chain| batch.delete_chain(chain));
                batch.commit(&self.0)?;
            }
            legacy_removal::remove(family, author).map_err(Error::during("change legacy iptables"))?;
        }
        Ok(())
    }

    fn parts(&self, family: Family, author: Author) -> Result<BTreeMap<&'static str, Part>, Error> {
        let header = |kind| Header::nftables(kind, family.number());
        let own_chain = |item: Message| {
            let (table, name) = (item.attributes().text(uapi::TABLE), item.attributes().text(chain::NAME));
            name.starts_with(author.chain_prefix).then(|| (table.to_owned(), name.to_owned()))
        };
        let chains = self.0.list(header(message::GETCHAIN), |_| {}, own_chain).map_err(Error::during("list chains"))?;
        let mut parts = BTreeMap::new();
        for table in IPTABLES_TABLES {
            let of_table = |out: &mut Writer| _ = out.text(uapi::TABLE, table);
            let rules = self.0.list(header(message::GETRULE), of_table, |item| hook(item.attributes(), author));
            let part = Part {
                chains: chains.iter().filter(|(its, _)| its == table).map(|(_, name)| name.clone()).collect(),
                rules: rules.map_err(Error::during("list rules"))?,
            };
            if !part.chains.is_empty() || !part.rules.is_empty() {
                parts.insert(table, part);
            }
        }
        Ok(parts)
    }
}

/// The chain and handle of a rule that the author has in another's chain.
fn hook(found: Attributes, author: Author) -> Option<(String, u64)> {
    let (chain, seen) = (found.text(rule::CHAIN), SeenRule::read(found));
    // A rule can have several comments.
    let is_mark = |expression: Attributes| {
        let body = expression.nested(expr::DATA);
        expression.text(expr::NAME) == "match"
            && body.text(extension::NAME) == "comment"
            && body.text(extension::INFO).starts_with(author.comment_prefix)
    };
    let is_authors = seen.action.chain().is_some_and(|target| target.starts_with(author.chain_prefix))
        || seen.comment.starts_with(author.comment_prefix)
        || found.nested(rule::EXPRESSIONS).items().any(is_mark);
    (is_authors && !chain.starts_with(author.chain_prefix)).then(|| (chain.to_owned(), seen.handle))
}
