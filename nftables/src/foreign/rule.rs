//! As much of someone else's rule as shows what it does to pods.

use ipnetwork::IpNetwork;

use crate::Verdict;
use crate::element::read_verdict;
use crate::message::{Attributes, until_nul};
use crate::uapi::{bitwise, cmp, data, expr, extension, immediate, meta, payload, rule};
use crate::value::address_from;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SeenRule {
    pub handle: u64,
    pub comment: String,
    /// It tests the packet in some way.
    pub is_conditional: bool,
    /// The interface names, or starts of names, that it asks for.
    pub interfaces: Vec<String>,
    /// The sources and destinations that it asks for.
    pub networks: Vec<IpNetwork>,
    pub action: Action,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Action {
    #[default]
    Continue,
    Accept,
    /// A drop or a reject.
    Block,
    Return,
    Jump(String),
    Goto(String),
}

impl Action {
    pub fn chain(&self) -> Option<&str> {
        if let Self::Jump(chain) | Self::Goto(chain) = self { Some(chain) } else { None }
    }
}

impl From<Verdict> for Action {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Accept => Self::Accept,
            Verdict::Drop => Self::Block,
            Verdict::Return => Self::Return,
            Verdict::Jump(chain) => Self::Jump(chain),
            Verdict::Goto(chain) => Self::Goto(chain),
        }
    }
}

/// What the next comparison is about.
#[derive(Clone, Copy)]
enum Loaded {
    Interface,
    Address { length: usize, prefix: u8 },
    Other,
}

impl SeenRule {
    pub(super) fn read(found: Attributes) -> Self {
        let mut seen = Self { handle: found.long(rule::HANDLE).unwrap_or_default(), ..Self::default() };
        if let [0, _, comment @ ..] = found.bytes(rule::USERDATA) {
            seen.comment = until_nul(comment).to_owned();
        }
        found.nested(rule::EXPRESSIONS).items().fold(Loaded::Other, |loaded, expression| {
            seen.note(expression.text(expr::NAME), expression.nested(expr::DATA), loaded)
        });
        seen
    }

    fn note(&mut self, name: &str, body: Attributes, loaded: Loaded) -> Loaded {
        let is_name = |key: u32| [libc::NFT_META_IIFNAME, libc::NFT_META_OIFNAME].contains(&key.cast_signed());
        match (name, loaded) {
            ("meta", _) if body.number(meta::KEY).is_some_and(is_name) => return Loaded::Interface,
            ("payload", _) => return loaded_address(body).unwrap_or(Loaded::Other),
            ("bitwise", Loaded::Address { length, .. }) => {
                return Loaded::Address { length, prefix: ones(body.nested(bitwise::MASK).bytes(data::VALUE)) };
            }
            ("cmp", _) => self.note_comparison(body, loaded),
            ("immediate", _) => {
                self.action = read_verdict(body.nested(immediate::DATA)).map_or(Action::Continue, Action::from)
            }
            ("reject", _) => self.action = Action::Block,
            ("target", _) if body.text(extension::NAME) == "REJECT" => self.action = Action::Block,
            // As iptables writes a comment, and so ours after a save and a restore.
            ("match", _) if body.text(extension::NAME) == "comment" => {
                self.comment = body.text(extension::INFO).to_owned()
            }
            ("counter" | "log" | "objref" | "target", _) => {}
            _ => self.is_conditional = true,
        }
        Loaded::Other
    }

    fn note_comparison(&mut self, body: Attributes, loaded: Loaded) {
        self.is_conditional = true;
        let value = body.nested(cmp::DATA).bytes(data::VALUE);
        match loaded {
            _ if body.number(cmp::OP) != Some(libc::NFT_CMP_EQ as u32) => {}
            Loaded::Interface => self.interfaces.push(until_nul(value).to_owned()),
            Loaded::Address { length, prefix } => {
                let mut bytes = value.to_vec();
                bytes.resize(length, 0);
                self.networks.extend(network(&bytes, prefix));
            }
            Loaded::Other => {}
        }
    }
}

/// A prefix of whole bytes is compared by loading just those.
fn loaded_address(body: Attributes) -> Option<Loaded> {
    body.number(payload::BASE).filter(|base| *base == libc::NFT_PAYLOAD_NETWORK_HEADER as u32)?;
    let length = match body.number(payload::OFFSET)? {
        12 | 16 => 4,
        8 | 24 => 16,
        _ => return None,
    };
    Some(Loaded::Address { length, prefix: u8::try_from(body.number(payload::LEN)?).ok()?.checked_mul(8)? })
}

pub(super) fn ones(mask: &[u8]) -> u8 {
    mask.iter().map(|byte| byte.count_ones()).sum::<u32>() as u8
}

pub(super) fn network(address: &[u8], prefix: u8) -> Option<IpNetwork> {
    IpNetwork::new(address_from(address)?, prefix).ok()
}
