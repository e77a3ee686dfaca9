//! Each behaviour that Kubernetes' page on NetworkPolicy describes. The cast is in `scene`.

pub struct Behaviour {
    pub name: &'static str,
    /// Each turns some verdict of the one before, which shows that it has taken effect.
    pub steps: Vec<Step>,
}

pub struct Step {
    pub change: Change,
    pub allowed: &'static [&'static str],
    pub denied: &'static [&'static str],
}

#[derive(Clone, Copy)]
pub enum Change {
    /// One more policy: its namespace, and what is in its `spec`.
    Policy(&'static str, &'static str),
    /// A namespace or a pod, by its path, and a label's key and new value.
    Label(&'static str, &'static str, &'static str),
}

use Change::{Label, Policy};

type Flows = &'static [&'static str];

fn behaviour<const N: usize>(name: &'static str, steps: [(Change, Flows, Flows); N]) -> Behaviour {
    Behaviour { name, steps: steps.map(|(change, allowed, denied)| Step { change, allowed, denied }).into() }
}

pub fn all() -> Vec<Behaviour> {
    [isolation(), selectors(), ports(), translation()].into_iter().flatten().collect()
}

#[rustfmt::skip]
fn isolation() -> Vec<Behaviour> {
    vec![
        behaviour("ingress is denied by default, then allowed for all, and no later policy takes that back", [
            (Policy("shop", "podSelector: {}, policyTypes: [Ingress]"),
                &["db client 80", "db outside 80", "client stranger 80", "node-a db 80", "node-b frontend 82"],
                &["frontend db 80", "worker db 80/UDP", "client db 80/SCTP", "node-b db 80"]),
            (Policy("shop", "podSelector: {}, ingress: [{}]"), &["frontend db 80", "client db 9/SCTP"], &[]),
            (Policy("shop", "podSelector: {matchLabels: {role: db}}, policyTypes: [Ingress, Egress]"),
                &["client db 80"], &["db client 80"]),
        ]),
        behaviour("egress is denied by default, DNS too, then allowed for all", [
            (Policy("shop", "podSelector: {}, policyTypes: [Egress]"),
                &["client db 80", "client db 80/UDP", "client db 80/SCTP"],
                &["db client 80", "db client 53/UDP", "db outside 80", "frontend db 80"]),
            (Policy("shop", "podSelector: {}, policyTypes: [Egress], egress: [{}]"),
                &["db client 53/UDP", "db outside 80"], &[]),
        ]),
        behaviour("with no policyTypes, egress rules isolate both ways, and only the pods selected", [
            (Policy("shop", "podSelector: {matchLabels: {role: db}}, egress: [{ports: [{port: 80}]}]"),
                &["db client 80", "frontend worker 81", "worker client 81"], &["db client 81", "frontend db 80"]),
        ]),
        behaviour("a connection needs the source's egress and the destination's ingress", [
            (Policy("shop", "podSelector: {}, ingress: [{ports: [{port: 80}, {port: 81}]}]"),
                &["client db 80", "client db 81"], &["client db 82"]),
            (Policy("partner", "podSelector: {}, policyTypes: [Egress], egress: [{ports: [{port: 81}, {port: 82}]}]"),
                &["client db 81"], &["client db 80", "client db 82"]),
        ]),
    ]
}

#[rustfmt::skip]
fn selectors() -> Vec<Behaviour> {
    vec![
        behaviour("a podSelector keeps to its namespace, passes over the host's network, and follows labels", [
            (Policy("shop", "podSelector: {}, ingress: [{from: [{podSelector: {matchLabels: {role: frontend}}}]}]"),
                &["frontend db 80"], &["worker db 80", "client db 80", "node-b db 80"]),
            (Label("shop/pods/frontend", "role", "retired"), &[], &["frontend db 80"]),
            (Label("shop/pods/frontend", "role", "frontend"), &["frontend db 80"], &[]),
        ]),
        behaviour("a namespaceSelector takes all the namespace's pods, and follows labels", [
            (Policy("shop", "podSelector: {}, ingress: [{from: [{namespaceSelector: {matchLabels: {team: friends}}}]}]"),
                &["client db 80", "guest db 80"], &["stranger db 80", "frontend db 80"]),
            (Label("other", "team", "friends"), &["stranger db 80"], &[]),
            (Label("other", "team", "strangers"), &["guest db 80"], &["stranger db 80"]),
        ]),
        behaviour("two selectors in one peer mean both", [
            (Policy("shop", "podSelector: {}, ingress: [{from: [{namespaceSelector: {matchLabels: {team: friends}}, \
                             podSelector: {matchLabels: {role: frontend}}}]}]"),
                &["client db 80"], &["guest db 80", "frontend db 80", "stranger db 80"]),
        ]),
        behaviour("two selectors in two peers mean either", [
            (Policy("shop", "podSelector: {}, ingress: [{from: [{namespaceSelector: {matchLabels: {team: friends}}}, \
                             {podSelector: {matchLabels: {role: frontend}}}]}]"),
                &["client db 80", "guest db 80", "frontend db 80"], &["stranger db 80", "worker db 80"]),
        ]),
        behaviour("namespaces are picked by an expression or by name, and policies add up", [
            (Policy("shop", "podSelector: {}, policyTypes: [Egress], egress: [{to: [{namespaceSelector: \
                             {matchExpressions: [{key: team, operator: In, values: [friends, sales]}]}}]}]"),
                &["db client 80", "db frontend 80"], &["db stranger 80", "db outside 80"]),
            (Policy("shop", "podSelector: {}, policyTypes: [Egress], egress: [{to: [{namespaceSelector: \
                             {matchLabels: {kubernetes.io/metadata.name: other}}}]}]"),
                &["db client 80", "db stranger 80"], &["db outside 80"]),
        ]),
        behaviour("an ipBlock leaves out its exceptions, which another policy may allow", [
            (Policy("shop", "podSelector: {}, policyTypes: [Egress], egress: [{to: [\
                             {ipBlock: {cidr: 0.0.0.0/0, except: [OUTSIDE4/32]}}, \
                             {ipBlock: {cidr: '::/0', except: ['OUTSIDE6/128']}}]}]"),
                &["db node-b 80"], &["db outside 80"]),
            (Policy("shop", "podSelector: {}, policyTypes: [Egress], egress: [{ports: [{port: 80}], to: [\
                             {ipBlock: {cidr: OUTSIDE4/32}}, {ipBlock: {cidr: 'OUTSIDE6/128'}}]}]"),
                &["db outside 80"], &["db outside 81"]),
        ]),
    ]
}

#[rustfmt::skip]
fn ports() -> Vec<Behaviour> {
    vec![
        behaviour("a port is TCP's unless it says otherwise, and a range includes its ends", [
            (Policy("shop", "podSelector: {}, ingress: [{ports: [{port: 80}, {port: 53, protocol: UDP}, \
                             {port: 9, protocol: SCTP}, {port: 32000, endPort: 32768}]}]"),
                &["client db 80", "client db 53/UDP", "client db 9/SCTP", "client db 32000", "client db 32768"],
                &["client db 80/UDP", "client db 80/SCTP", "client db 53", "client db 31999", "client db 32769"]),
        ]),
        behaviour("a named port has each pod's own number on ingress", [
            (Policy("shop", "podSelector: {}, ingress: [{ports: [{port: http}]}]"),
                &["client db 80", "client worker 81"], &["client db 81", "client worker 80"]),
        ]),
        behaviour("a named port has each pod's own number on egress", [
            (Policy("partner", "podSelector: {}, policyTypes: [Egress], egress: [{ports: [{port: http}]}]"),
                &["client db 80", "client worker 81"], &["client db 81", "client worker 80", "client outside 80"]),
        ]),
    ]
}

#[rustfmt::skip]
fn translation() -> Vec<Behaviour> {
    vec![
        behaviour("ingress holds through a Service, by the pod's port, and a pod still reaches itself", [
            (Policy("shop", "podSelector: {}, ingress: [{from: [{podSelector: {matchLabels: {role: frontend}}}], \
                             ports: [{port: 80}, {port: 80, protocol: SCTP}, {port: 8000, protocol: UDP}]}]"),
                &["frontend db service", "frontend db service/SCTP", "db db service", "db db 80", "node-a db service"],
                &["frontend db service/UDP", "client db service", "worker db service", "worker db service/SCTP"]),
        ]),
        behaviour("egress holds through a Service and a hostPort, by the pod behind them", [
            (Policy("shop", "podSelector: {}, policyTypes: [Egress]"),
                &["client db service", "db db service", "db db hostPort"], &["frontend db service", "worker db hostPort"]),
            (Policy("shop", "podSelector: {}, policyTypes: [Egress], \
                             egress: [{to: [{podSelector: {matchLabels: {role: db}}}], ports: [{port: 80}]}]"),
                &["frontend db service", "worker db hostPort"], &["frontend db service/UDP", "worker db hostPort/UDP"]),
        ]),
        behaviour("ingress holds through a hostPort and a node port, by the client's address", [
            (Policy("shop", "podSelector: {}, ingress: [{from: [{podSelector: {matchLabels: {role: worker}}}]}]"),
                &["worker db hostPort", "worker db hostPort/UDP", "worker db hostPort/SCTP"],
                &["outside db hostPort", "outside db hostPort/SCTP", "outside db nodePort", "client db hostPort"]),
            (Policy("shop", "podSelector: {}, ingress: [{ports: [{port: 80}], \
                             from: [{ipBlock: {cidr: OUTSIDE4/32}}, {ipBlock: {cidr: 'OUTSIDE6/128'}}]}]"),
                &["outside db hostPort", "outside db nodePort"],
                &["outside db hostPort/UDP", "outside db nodePort/UDP", "client db hostPort"]),
        ]),
    ]
}
