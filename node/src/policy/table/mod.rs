//! From the planner's layout and groups to changes of the nftables table. Pure.

mod changes;
mod frame;
mod links;
pub mod names;
mod rules;

use tortie_nftables::{Family, Field};
use tortie_policy::{Direction, DropReason};

pub use self::changes::Writer;

pub const NAME: &str = "tortie-policy";
pub const LOG_GROUP: u16 = 9641;

#[derive(Clone, Copy, Debug)]
pub struct Style {
    pub audits: bool,
    pub ends_flows: bool,
    /// Another program routes, so nothing else of ours keeps pods out of its tunnels.
    pub guards_tunnels: bool,
}

pub fn log_prefix(reason: DropReason, direction: Direction) -> String {
    format!("{reason} {direction}")
}

/// The link of the pod whose policies are asked.
fn link_field(direction: Direction) -> Field {
    if direction == Direction::Ingress { Field::OutputName } else { Field::InputName }
}

fn peer_field(direction: Direction, family: Family) -> Field {
    if direction == Direction::Ingress { Field::Source(family) } else { Field::Destination(family) }
}
