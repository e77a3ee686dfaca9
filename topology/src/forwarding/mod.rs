//! The host's other forward chains: whether they block pods, and what lets pods through.

pub mod advice;
pub mod judge;

use tortie_nftables::foreign::{Forward, IPTABLES_CHAIN, IPTABLES_TABLE};

pub fn is_iptables(forward: &Forward) -> bool {
    forward.family.is_some() && forward.table == IPTABLES_TABLE && forward.chain == IPTABLES_CHAIN
}
