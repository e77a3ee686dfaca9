//! A rule, compiled to the kernel's expressions as `nft` compiles it, so that `nft` can print it.

use crate::element::write_verdict;
use crate::message::Writer;
use crate::rule::Step;
use crate::uapi::{self, bitwise, cmp, ct, data, expr, fib, immediate, limit, log, lookup, masq, meta, nat};
use crate::uapi::{objref, payload, range};
use crate::value::is_interface_name;
use crate::{Family, Field, Kind, Protocol, Rule, Test, Value};

const VERDICT: u32 = libc::NFT_REG_VERDICT as u32;
const FIRST: u32 = libc::NFT_REG_1 as u32;
const NETWORK_HEADER: u32 = libc::NFT_PAYLOAD_NETWORK_HEADER as u32;
const TRANSPORT_HEADER: u32 = libc::NFT_PAYLOAD_TRANSPORT_HEADER as u32;
const FIB_RESULT_INTERFACE: u32 = 1;
const FIB_RESULT_TYPE: u32 = 3;
const FIB_SOURCE: u32 = 1;
const FIB_DESTINATION: u32 = 2;
const FIB_INPUT: u32 = 8;
const FIB_PRESENT: u32 = 32;

const NAT_FULLY_RANDOM: u32 = 16;

/// Far more than a rule can hold, and few enough to fit an attribute.
const MOST_STEPS: usize = 64;

/// The list of the rule's expressions, or what is wrong with it.
pub fn compile(rule: &Rule) -> Result<Writer, String> {
    if rule.steps.len() > MOST_STEPS {
        return Err(format!("it has more than {MOST_STEPS} steps"));
    }
    let mut program = Program::default();
    rule.steps.iter().try_for_each(|step| program.step(step))?;
    Ok(program.code)
}

/// Text that `nft` prints on one line, and reads back.
pub fn printable(text: &str) -> String {
    let is_safe = |letter: char| (letter.is_ascii_graphic() || letter == ' ') && !"\"\\$".contains(letter);
    text.chars().take(127).map(|letter| if is_safe(letter) { letter } else { '?' }).collect()
}

pub fn checked_name(name: &str) -> Result<&str, String> {
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-./".contains(&byte));
    let valid = plain && name.len() < 256 && name.starts_with(|first: char| first.is_ascii_alphabetic());
    valid.then_some(name).ok_or_else(|| format!("{name:?} is not a letter and up to 254 letters, digits and _-./"))
}

/// The register that starts this many bytes into the data registers.
fn register(offset: usize) -> u32 {
    if offset == 0 { FIRST } else { libc::NFT_REG32_00 as u32 + offset as u32 / 4 }
}

#[derive(Default)]
struct Program {
    code: Writer,
    /// What the tests so far have shown of the packet.
    known: Vec<(Field, Value)>,
}

impl Program {
    fn step(&mut self, step: &Step) -> Result<(), String> {
        match step {
            Step::When(test) => self.test(test, true)?,
            Step::Unless(test) => self.test(test, false)?,
            Step::Limit { per_second, burst } => self.emit("limit", |out| {
                out.bytes(limit::RATE, &u64::from(*per_second).to_be_bytes());
                out.bytes(limit::UNIT, &1u64.to_be_bytes()).number(limit::BURST, *burst)
            }),
            Step::Count(name) => {
                let name = checked_name(name)?;
                self.emit("objref", |out| {
                    out.number(objref::IMM_TYPE, uapi::OBJECT_COUNTER).text(objref::IMM_NAME, name)
                });
            }
            Step::Log { group, prefix } => self.emit("log", |out| {
                out.bytes(log::GROUP, &group.to_be_bytes());
                if prefix.is_empty() { out } else { out.text(log::PREFIX, &printable(prefix)) }
            }),
            Step::Tally => self.emit("counter", |out| out),
            Step::Untrack => self.emit("notrack", |out| out),
            Step::Masquerade => self.emit("masq", |out| out.number(masq::FLAGS, NAT_FULLY_RANDOM)),
            Step::Dnat { family, key, map } => self.dnat(*family, key, map)?,
            Step::Dispatch { key, map } => self.look_up(key, map, lookup::DREG, VERDICT)?,
            Step::Verdict(verdict) => {
                verdict.chain().map(checked_name).transpose()?;
                self.emit("immediate", |out| {
                    out.number(immediate::DREG, VERDICT).nest(immediate::DATA, |out| write_verdict(out, verdict))
                });
            }
        }
        Ok(())
    }

    fn test(&mut self, test: &Test, holds: bool) -> Result<(), String> {
        match test {
            Test::Is(field, value) => self.field_is(*field, value, holds)?,
            Test::In(key, set) => self.look_up(key, set, lookup::FLAGS, u32::from(!holds))?,
            Test::State(states) => {
                self.ct(libc::NFT_CT_STATE);
                self.any_bit(states.0, holds);
            }
            Test::Status(status) => {
                self.ct(libc::NFT_CT_STATUS);
                self.any_bit(status.0, holds);
            }
            Test::Direction(direction) => {
                self.ct(libc::NFT_CT_DIRECTION);
                self.compare(&[*direction as u8], holds);
            }
            Test::TcpFlags { mask, set } => {
                self.ensure(Field::Protocol, Protocol::TCP.into())?;
                self.payload(TRANSPORT_HEADER, 13, 1, FIRST);
                self.mask(&[*mask]);
                self.compare(&[*set], holds);
            }
            Test::LocalSource | Test::LocalDestination => {
                self.fib(FIB_RESULT_TYPE, if *test == Test::LocalSource { FIB_SOURCE } else { FIB_DESTINATION });
                self.compare(&u32::from(libc::RTN_LOCAL).to_ne_bytes(), holds);
            }
            Test::ReversePath => {
                self.fib(FIB_RESULT_INTERFACE, FIB_SOURCE | FIB_INPUT | FIB_PRESENT);
                self.compare(&[u8::from(holds), 0, 0, 0], true);
            }
        }
        Ok(())
    }

    fn field_is(&mut self, field: Field, value: &Value, holds: bool) -> Result<(), String> {
        self.load_key(&[field])?;
        if let (Value::NamePrefix(prefix), Field::InputName | Field::OutputName) = (value, field)
            && is_interface_name(prefix)
        {
            self.compare(prefix.as_bytes(), holds);
            return Ok(());
        }
        let (first, last) = value.bounds(field.kind()).ok_or_else(|| format!("{field:?} cannot be {value:?}"))?;
        if first == last {
            self.compare(&first, holds);
        } else if let Value::Network(network) = value {
            self.mask(&crate::value::octets(network.mask()));
            self.compare(&first, holds);
        } else {
            self.emit("range", |out| {
                out.number(range::SREG, FIRST).number(range::OP, u32::from(!holds));
                out.nest(range::FROM_DATA, |out| out.bytes(data::VALUE, &first));
                out.nest(range::TO_DATA, |out| out.bytes(data::VALUE, &last))
            });
        }
        self.known.extend(holds.then(|| (field, value.clone())));
        Ok(())
    }

    /// Skips the packets that do not have this field.
    fn require(&mut self, field: Field) -> Result<(), String> {
        match field.kind() {
            Kind::Address(family) => self.ensure(Field::Family, family.into()),
            Kind::Icmpv6Type => self.ensure(Field::Protocol, Protocol::ICMPV6.into()),
            Kind::Vni => self.ensure(Field::Protocol, Protocol::UDP.into()),
            _ => Ok(()),
        }
    }

    fn ensure(&mut self, field: Field, value: Value) -> Result<(), String> {
        let fact = (field, value);
        if self.known.contains(&fact) { Ok(()) } else { self.field_is(field, &fact.1, true) }
    }

    fn load_key(&mut self, key: &[Field]) -> Result<(), String> {
        crate::element::check_columns(key.len())?;
        key.iter().try_for_each(|field| self.require(*field))?;
        let mut offset = 0;
        for field in key {
            self.load(*field, register(offset));
            offset += field.kind().padded_len();
        }
        Ok(())
    }

    fn load(&mut self, field: Field, to: u32) {
        let (base, offset) = match field {
            Field::InputName => return self.meta(libc::NFT_META_IIFNAME, to),
            Field::OutputName => return self.meta(libc::NFT_META_OIFNAME, to),
            Field::Family => return self.meta(libc::NFT_META_NFPROTO, to),
            Field::Protocol => return self.meta(libc::NFT_META_L4PROTO, to),
            Field::Source(Family::V4) => (NETWORK_HEADER, 12),
            Field::Destination(Family::V4) => (NETWORK_HEADER, 16),
            Field::Source(Family::V6) => (NETWORK_HEADER, 8),
            Field::Destination(Family::V6) => (NETWORK_HEADER, 24),
            Field::SourcePort | Field::Icmpv6Type => (TRANSPORT_HEADER, 0),
            Field::DestinationPort => (TRANSPORT_HEADER, 2),
            Field::Vni => (TRANSPORT_HEADER, 12),
        };
        self.payload(base, offset, field.kind().len(), to);
    }

    fn payload(&mut self, base: u32, offset: u32, length: usize, to: u32) {
        self.emit("payload", |out| {
            out.number(payload::DREG, to).number(payload::BASE, base).number(payload::OFFSET, offset);
            out.number(payload::LEN, length as u32)
        });
    }

    fn dnat(&mut self, family: Family, key: &[Field], map: &str) -> Result<(), String> {
        self.require(Field::Destination(family))?;
        self.look_up(key, map, lookup::DREG, FIRST)?;
        self.emit("nat", |out| {
            out.number(nat::TYPE, libc::NFT_NAT_DNAT as u32).number(nat::FAMILY, family.number().into());
            out.number(nat::REG_ADDR_MIN, FIRST).number(nat::REG_PROTO_MIN, register(family.address_len()))
        });
        Ok(())
    }

    fn look_up(&mut self, key: &[Field], set: &str, attribute: u16, value: u32) -> Result<(), String> {
        let set = checked_name(set)?;
        self.load_key(key)?;
        self.emit("lookup", |out| out.text(lookup::SET, set).number(lookup::SREG, FIRST).number(attribute, value));
        Ok(())
    }

    fn meta(&mut self, key: i32, to: u32) {
        self.emit("meta", |out| out.number(meta::KEY, key as u32).number(meta::DREG, to));
    }

    fn ct(&mut self, key: i32) {
        self.emit("ct", |out| out.number(ct::KEY, key as u32).number(ct::DREG, FIRST));
    }

    fn fib(&mut self, result: u32, flags: u32) {
        self.emit("fib", |out| out.number(fib::DREG, FIRST).number(fib::RESULT, result).number(fib::FLAGS, flags));
    }

    fn any_bit(&mut self, bits: u32, holds: bool) {
        self.mask(&bits.to_ne_bytes());
        self.compare(&[0; 4], !holds);
    }

    fn mask(&mut self, mask: &[u8]) {
        self.emit("bitwise", |out| {
            out.number(bitwise::SREG, FIRST).number(bitwise::DREG, FIRST).number(bitwise::LEN, mask.len() as u32);
            out.nest(bitwise::MASK, |out| out.bytes(data::VALUE, mask));
            out.nest(bitwise::XOR, |out| out.bytes(data::VALUE, &vec![0; mask.len()]))
        });
    }

    fn compare(&mut self, value: &[u8], equal: bool) {
        self.emit("cmp", |out| {
            out.number(cmp::SREG, FIRST).number(cmp::OP, u32::from(!equal));
            out.nest(cmp::DATA, |out| out.bytes(data::VALUE, value))
        });
    }

    fn emit(&mut self, name: &str, attributes: impl FnOnce(&mut Writer) -> &mut Writer) {
        self.code.nest(uapi::LIST_ITEM, |out| out.text(expr::NAME, name).nest(expr::DATA, attributes));
    }
}
