//! Changes to one table, which the kernel makes all together or not at all.

use crate::element::{Element, Layout, check_columns};
use crate::expression::{checked_name, compile, printable};
use crate::message::{Header, Writer};
use crate::socket::Socket;
use crate::uapi::{self, chain, elements, hook, message, object, rule, set, set_desc, set_field, table};
use crate::{Base, DataKind, Error, Kind, Rule, Shape};

/// With the largest element, this still fits an attribute.
const ELEMENT_BYTES_PER_MESSAGE: usize = 60_000;

pub struct Batch<'a> {
    family: u8,
    table: &'a str,
    out: Writer,
    /// What each message is about. Its sequence number is its place here, from 1.
    subjects: Vec<String>,
}

pub fn invalid(subject: &str) -> impl Fn(String) -> Error {
    move |problem| Error::Invalid { subject: subject.to_owned(), problem }
}

fn bracket(kind: i32) -> Header {
    Header { kind: kind as u16, resource: libc::NFNL_SUBSYS_NFTABLES as u16, ..Header::default() }
}

impl<'a> Batch<'a> {
    pub fn new(family: u8, table: &'a str) -> Self {
        let mut out = Writer::default();
        out.message(bracket(libc::NFNL_MSG_BATCH_BEGIN), |_| {});
        Self { family, table, out, subjects: Vec::new() }
    }

    pub fn commit(mut self, socket: &Socket) -> Result<(), Error> {
        if self.subjects.is_empty() {
            return Ok(());
        }
        self.out.message(bracket(libc::NFNL_MSG_BATCH_END), |_| {});
        let failures = socket.execute(&self.out).map_err(Error::during("change the nftables ruleset"))?;
        // Later failures mostly follow from the first.
        let Some((sequence, cause)) = failures.into_iter().next() else { return Ok(()) };
        let subject = sequence.checked_sub(1).and_then(|index| self.subjects.get(index as usize));
        let subject = format!("{} in table {}", subject.map_or("the changes", String::as_str), self.table);
        Err(Error::Refused { subject, cause })
    }

    fn push(&mut self, kind: u16, flags: i32, subject: String, body: impl FnOnce(&mut Writer) -> &mut Writer) {
        self.subjects.push(subject);
        let header = Header { sequence: self.subjects.len() as u32, ..Header::nftables(kind, self.family) };
        self.out.message(header.with_flags(flags), |out| _ = body(out.text(uapi::TABLE, self.table)));
    }

    /// Also wakes a table that has been made dormant.
    pub fn add_table(&mut self) {
        self.push(message::NEWTABLE, libc::NLM_F_CREATE, "any change".into(), |out| out.number(table::FLAGS, 0));
    }

    pub fn delete_table_if_present(&mut self) {
        self.push(message::NEWTABLE, libc::NLM_F_CREATE, "any change".into(), |out| out);
        self.push(message::DELTABLE, 0, "to delete everything".into(), |out| out);
    }

    pub fn add_chain(&mut self, name: &str, base: Option<Base>) -> Result<(), Error> {
        checked_name(name).map_err(invalid("a chain's name"))?;
        self.push(message::NEWCHAIN, libc::NLM_F_CREATE, format!("chain {name}"), |out| {
            out.text(chain::NAME, name);
            let Some(base) = base else { return out };
            out.text(chain::TYPE, base.type_name()).number(chain::POLICY, libc::NF_ACCEPT as u32);
            out.nest(chain::HOOK, |out| {
                out.number(hook::HOOKNUM, base.hook as u32).number(hook::PRIORITY, base.priority.cast_unsigned())
            })
        });
        Ok(())
    }

    pub fn flush_chain(&mut self, name: &str) {
        self.push(message::DELRULE, 0, format!("to empty chain {name}"), |out| out.text(rule::CHAIN, name));
    }

    pub fn delete_chain(&mut self, name: &str) {
        self.push(message::DELCHAIN, 0, format!("to delete chain {name}"), |out| out.text(chain::NAME, name));
    }

    /// Adds the chain's rule of this number, from 1: last, or before the rule that has the handle.
    pub fn add_rule(&mut self, chain: &str, number: usize, new: &Rule, before: Option<u64>) -> Result<(), Error> {
        let comment = new.comment.as_deref().map(printable).filter(|comment| !comment.is_empty());
        let remark = comment.as_ref().map(|comment| format!(" ({comment})")).unwrap_or_default();
        let subject = format!("rule {number}{remark} of chain {chain}");
        let code = compile(new).map_err(invalid(&subject))?;
        let flags = libc::NLM_F_CREATE | if before.is_none() { libc::NLM_F_APPEND } else { 0 };
        self.push(message::NEWRULE, flags, subject, |out| {
            out.text(rule::CHAIN, chain).nest(rule::EXPRESSIONS, |out| out.raw(&code.0));
            if let Some(handle) = before {
                out.bytes(rule::POSITION, &handle.to_be_bytes());
            }
            let Some(comment) = comment else { return out };
            out.bytes(rule::USERDATA, &first_note(&[comment.as_bytes(), &[0]].concat()))
        });
        Ok(())
    }

    pub fn delete_rule(&mut self, chain: &str, handle: u64) {
        self.push(message::DELRULE, 0, format!("to delete a rule of chain {chain}"), |out| {
            out.text(rule::CHAIN, chain).bytes(rule::HANDLE, &handle.to_be_bytes())
        });
    }

    pub fn add_set(&mut self, name: &str, shape: &Shape) -> Result<(), Error> {
        checked_name(name).map_err(invalid("a set's name"))?;
        let subject = format!("set {name}");
        check_columns(shape.key.len()).map_err(invalid(&subject))?;
        let (layout, id) = (Layout::of(shape), self.subjects.len() as u32);
        self.push(message::NEWSET, libc::NLM_F_CREATE, subject, |out| {
            out.text(set::NAME, name).number(set::ID, id).number(set::FLAGS, layout.flags);
            out.number(set::KEY_TYPE, layout.key_type).number(set::KEY_LEN, layout.key_len);
            if let Some(data_type) = layout.data_type {
                out.number(set::DATA_TYPE, data_type);
            }
            if let DataKind::Endpoint(family) = shape.data {
                out.number(set::DATA_LEN, (family.address_len() + Kind::Port.padded_len()) as u32);
            }
            if shape.counted {
                out.nest(set::EXPR, |out| out.text(uapi::expr::NAME, "counter"));
            }
            if shape.has_boxes() {
                out.nest(set::DESC, |out| out.nest(set_desc::CONCAT, |out| shape.key.iter().fold(out, column)));
            }
            // The byte order, for `nft`: the host's for names, and otherwise the network's.
            let order: u32 = if shape.key == [Kind::Name] { 1 } else { 2 };
            out.bytes(set::USERDATA, &first_note(&order.to_ne_bytes()))
        });
        Ok(())
    }

    pub fn flush_set(&mut self, name: &str) {
        self.push(message::DELSETELEM, 0, format!("to empty set {name}"), |out| out.text(elements::SET, name));
    }

    pub fn delete_set(&mut self, name: &str) {
        self.push(message::DELSET, 0, format!("to delete set {name}"), |out| out.text(set::NAME, name));
    }

    pub fn add_elements(&mut self, set: &str, list: &[Element]) {
        self.elements(message::NEWSETELEM, libc::NLM_F_CREATE, "an element", set, list);
    }

    pub fn delete_elements(&mut self, set: &str, list: &[Element]) {
        self.elements(message::DELSETELEM, 0, "to delete an element", set, list);
    }

    fn elements(&mut self, kind: u16, flags: i32, what: &str, set: &str, list: &[Element]) {
        let mut rest = list.iter().peekable();
        while rest.peek().is_some() {
            let mut part = Writer::default();
            // An interval's two ends stay in one message.
            while let Some(element) = rest.next_if(|next| next.closes || part.0.len() < ELEMENT_BYTES_PER_MESSAGE) {
                element.write(&mut part, kind == message::NEWSETELEM);
            }
            self.push(kind, flags, format!("{what} of set {set}"), |out| {
                out.text(elements::SET, set).nest(elements::ELEMENTS, |out| out.raw(&part.0))
            });
        }
    }

    pub fn add_counter(&mut self, name: &str) -> Result<(), Error> {
        checked_name(name).map_err(invalid("a counter's name"))?;
        self.push(message::NEWOBJ, libc::NLM_F_CREATE, format!("counter {name}"), |out| {
            out.text(object::NAME, name).number(object::TYPE, uapi::OBJECT_COUNTER).nest(object::DATA, |out| out)
        });
        Ok(())
    }

    pub fn delete_object(&mut self, name: &str, kind: u32) {
        self.push(message::DELOBJ, 0, format!("to delete object {name}"), |out| {
            out.text(object::NAME, name).number(object::TYPE, kind)
        });
    }
}

fn column<'a>(out: &'a mut Writer, kind: &Kind) -> &'a mut Writer {
    out.nest(uapi::LIST_ITEM, |out| out.number(set_field::LEN, kind.len() as u32))
}

/// User data as `nft` lays it out, with only the note of type 0: a rule's comment, or a set's byte order.
fn first_note(value: &[u8]) -> Vec<u8> {
    [&[0, value.len() as u8], value].concat()
}

impl Base {
    pub(crate) fn type_name(self) -> &'static str {
        if self.nat { "nat" } else { "filter" }
    }
}
