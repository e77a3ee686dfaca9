//! What the table holds of each link: its addresses, its counters, and the chain that guards it.

use tortie_nftables::{Chain, Family, Kind, Rule, Set, Table, Value, Verdict};
use tortie_policy::{Direction, Guard, Id, Layout};

use super::{frame, names};

pub fn add(table: &mut Table, layout: &Layout) {
    add_sets(table, layout);
    for direction in Direction::BOTH {
        let guards = layout.links.iter().map(|(name, link)| (name.as_str(), link.guard(direction)));
        let entries: Vec<_> = guards.map(|(name, guard)| (name, add_guard(table, guard, direction))).collect();
        table.sets.insert(names::guards(direction), Set::verdict_map([Kind::Name]).with_entries(entries));
    }
}

fn add_sets(table: &mut Table, layout: &Layout) {
    let links = Set::new([Kind::Name]).with_keys(layout.links.keys().map(String::as_str));
    for name in Direction::BOTH.map(names::drops).into_iter().chain([names::SPOOFED_DROPS.to_owned()]) {
        table.sets.insert(name, links.clone().with_counters());
    }
    table.sets.insert(names::LINKS.to_owned(), links);
    for family in Family::BOTH {
        let pairs = layout.links.iter().flat_map(|(name, link)| {
            let addresses = link.addresses.iter().filter(move |address| Family::of(**address) == family);
            addresses.map(|address| [Value::from(name.as_str()), Value::from(*address)])
        });
        table.sets.insert(names::addresses(family), Set::new([Kind::Name, Kind::Address(family)]).with_keys(pairs));
    }
}

fn add_guard(table: &mut Table, guard: &Guard, direction: Direction) -> Verdict {
    match guard {
        Guard::Open => Verdict::Accept,
        Guard::Closed => Verdict::Goto(frame::unknown_chain(direction)),
        Guard::Policies(policies) => {
            let name = names::guard(direction, policies);
            table.chains.entry(name.clone()).or_insert_with(|| guard_chain(policies, direction));
            Verdict::Goto(name)
        }
    }
}

fn guard_chain(policies: &[Id], direction: Direction) -> Chain {
    let asks = policies.iter().map(|id| Rule::new().jump(names::policy(direction, id)));
    Chain::regular(asks.chain(frame::hairpin(direction)).chain(frame::log_and_refuse(direction)))
}
