//! What another program's forward chain does to pods. Pure.

use ipnetwork::IpNetwork;
use tortie_nftables::foreign::{Action, Forward, SeenRule};

use crate::POD_LINK_PREFIX;

pub const TAG: &str = "tortie: let pods through";
/// The kernel's limit on nested jumps.
const DEEPEST: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fate {
    Passes,
    Blocked,
}

/// The place of the rule that blocks all that no earlier rule picked out, or the number of rules if the policy does.
pub fn blocked_at(forward: &Forward) -> Option<usize> {
    let rules = forward.rules_of(&forward.chain);
    match ending(forward, rules, 0) {
        Some((_, Some(Fate::Passes))) => None,
        Some((place, Some(Fate::Blocked))) => Some(place),
        Some((place, None)) => forward.drops_by_default.then_some(place),
        None => forward.drops_by_default.then_some(rules.len()),
    }
}

/// The first rule that no packet gets past, and the fate that it gives unless it returns.
fn ending(forward: &Forward, rules: &[SeenRule], depth: usize) -> Option<(usize, Option<Fate>)> {
    let fate_in =
        |chain: &str| (depth < DEEPEST).then(|| ending(forward, forward.rules_of(chain), depth + 1)?.1).flatten();
    let ends = |rule: &SeenRule| match &rule.action {
        // A list of exceptions and then a drop: the packets that are meant to pass go on in the calling chain.
        Action::Return if depth > 0 => Some(None),
        _ if rule.is_conditional => None,
        Action::Continue => None,
        Action::Accept => Some(Some(Fate::Passes)),
        Action::Block => Some(Some(Fate::Blocked)),
        Action::Return => Some(None),
        Action::Jump(chain) => fate_in(chain).map(Some),
        Action::Goto(chain) => Some(fate_in(chain)),
    };
    rules.iter().enumerate().find_map(|(place, rule)| Some((place, ends(rule)?)))
}

/// Whether it blocks by default, with no rule that picks pods out to let them pass.
pub fn blocks_pods(forward: &Forward, pools: &[IpNetwork]) -> bool {
    let Some(place) = blocked_at(forward) else { return false };
    let inner = forward.rules.iter().filter(|(chain, _)| **chain != forward.chain).flat_map(|(_, rules)| rules);
    let is_for_pods = |rule: &SeenRule| {
        rule.interfaces.iter().any(|name| name == POD_LINK_PREFIX)
            || rule.networks.iter().any(|network| pools.iter().any(|pool| tortie_ipam::covers(*network, *pool)))
    };
    let mut rules = forward.rules_of(&forward.chain)[..place].iter().chain(inner);
    !rules.any(|rule| is_for_pods(rule) && !matches!(rule.action, Action::Block | Action::Continue))
}

#[derive(Debug, PartialEq, Eq)]
pub struct Edit {
    /// Handles of rules.
    pub delete: Vec<u64>,
    /// Where to add ours, if at all: before this rule, or else last.
    pub add_before: Option<Option<u64>>,
}

/// Ours go just ahead of what would block pods, so that all of the host's other rules still come first.
pub fn edit(forward: &Forward) -> Option<Edit> {
    let rules = forward.rules_of(&forward.chain);
    let is_kube_proxys = |rule: &SeenRule| rule.action.chain().is_some_and(|chain| chain.starts_with("KUBE-"));
    // A block that was put ahead of kube-proxy's rules is meant, and to accept before it would skip them.
    let place = blocked_at(forward).filter(|place| !rules.iter().skip(place + 1).any(is_kube_proxys));
    let ours: Vec<_> = (0..rules.len()).filter(|index| rules[*index].comment == TAG).collect();
    let is_right = match place {
        None => ours.is_empty(),
        Some(place) => place >= 2 && ours == [place - 2, place - 1] && rules[place - 2..place].iter().all(is_intact),
    };
    (!is_right).then(|| Edit {
        delete: ours.iter().map(|index| rules[*index].handle).collect(),
        add_before: place.map(|place| rules.get(place).map(|rule| rule.handle)),
    })
}

fn is_intact(rule: &SeenRule) -> bool {
    rule.action == Action::Accept && rule.interfaces == [POD_LINK_PREFIX] && rule.networks.is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Rules are words. Their handles are their places, `?` makes one conditional, and other words are jumps.
    fn forward(drops_by_default: bool, main: &str, inner: &str) -> Forward {
        let rule = |(word, handle): (&str, u64)| {
            let is_ours = word == "ours";
            let action = match word.trim_end_matches('?') {
                "accept" | "ours" => Action::Accept,
                "drop" => Action::Block,
                "return" => Action::Return,
                chain => Action::Jump(chain.into()),
            };
            let (comment, interfaces) = if is_ours { (TAG.into(), vec!["cali".into()]) } else { Default::default() };
            SeenRule {
                handle,
                comment,
                interfaces,
                action,
                is_conditional: is_ours || word.ends_with('?'),
                networks: vec![],
            }
        };
        let chain = |(name, words): (&str, &str)| (name.into(), words.split_whitespace().zip(0..).map(rule).collect());
        let rules = [("main", main), ("inner", inner)].map(chain).into();
        Forward { chain: "main".into(), drops_by_default, rules, ..Forward::default() }
    }

    #[test]
    fn our_rules_go_last_before_the_block_and_never_ahead_of_kube_proxys() {
        let added = |add_before, delete: &[u64]| Some(Edit { delete: delete.into(), add_before: Some(add_before) });
        for (drops, main, inner, expected) in [
            (false, "KUBE-FORWARD drop?", "", None),
            (true, "accept", "", None),
            (true, "KUBE-FORWARD drop?", "", added(None, &[])),
            (true, "KUBE-FORWARD ours ours", "", None),
            (true, "ours ours KUBE-FORWARD", "", added(None, &[0, 1])),
            (true, "ours", "", added(None, &[0])),
            (false, "KUBE-FORWARD drop accept?", "", added(Some(1), &[])),
            (false, "KUBE-FORWARD inner", "accept? drop", added(Some(1), &[])),
            (true, "inner", "return? drop", added(None, &[])),
            (false, "inner", "inner", None),
            (true, "drop KUBE-FORWARD", "", None),
            (false, "ours ours", "", Some(Edit { delete: vec![0, 1], add_before: None })),
        ] {
            assert_eq!(edit(&forward(drops, main, inner)), expected, "{drops} {main} / {inner}");
        }
    }

    #[test]
    fn an_exception_for_pods_counts_only_ahead_of_the_block() {
        let blocks = |main| blocks_pods(&forward(false, main, ""), &[]);
        assert_eq!(
            ["drop", "accept? drop", "drop ours", "ours drop", "drop?"].map(blocks),
            [true, true, true, false, false]
        );
    }
}
