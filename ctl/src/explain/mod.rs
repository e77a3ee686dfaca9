//! `explain`: the verdict on one connection, from the same code that the agent enforces.

mod change;
mod ends;
mod question;
mod report;
mod tunnel;

use std::collections::BTreeSet;
use std::path::PathBuf;

use futures_util::try_join;
use tortie_datastore::kubernetes::ApiPath;
use tortie_policy::{End, Namespace, Policy, Protocol, World};

use self::question::{Family, Question};
use self::report::{Outcome, Report};
use crate::cluster::{self, Cluster};
use crate::error::{Answer, Error, Result};
use crate::output::{Format, notice};
use crate::target::{self, Destination, Target};

const EXAMPLES: &str = "Examples:
  tortiectl explain shop/web shop/db:5432
  tortiectl explain -n shop web kube-system/coredns-0:53/udp
  tortiectl explain -n shop 2001:db8::7 web:http -f policy.yaml

Exits with 0 if the connection is allowed, and with 1 if it is denied in either IP family.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    /// A pod, as NAME or NAMESPACE/NAME, or an address
    source: Target,
    /// The same, then a port's number or name, and /udp or /sctp unless it is TCP. IPv6 goes in brackets
    #[arg(value_name = "DESTINATION:PORT")]
    destination: Destination,
    /// Try the policies in this file or folder as if they were applied; - is standard input. May be repeated
    #[arg(short, long, value_name = "FILE")]
    filename: Vec<PathBuf>,
    /// tcp, udp or sctp, in place of the port's ending
    #[arg(long, value_parser = target::parse_protocol)]
    protocol: Option<Protocol>,
    /// Only over IPv4
    #[arg(short = '4', long, conflicts_with = "ipv6")]
    ipv4: bool,
    /// Only over IPv6
    #[arg(short = '6', long)]
    ipv6: bool,
}

pub async fn run(options: &Options, cluster: &cluster::Options, format: Format) -> Result<Answer> {
    let manifests = crate::manifests::read(&options.filename)?;
    let cluster = cluster.connect()?;
    let change = (!options.filename.is_empty()).then(|| change::policies(manifests, &cluster.namespace)).transpose()?;
    let (source, destination) =
        try_join!(ends::find(&cluster, &options.source), ends::find(&cluster, &options.destination.target))?;
    let mut world = surroundings(&cluster, source.iter().chain(&destination)).await?;
    let family = options.ipv4.then_some(Family::V4).or(options.ipv6.then_some(Family::V6));
    let mut question = Question::new(&source, &destination, family, &options.destination.port, options.protocol()?)?;
    for flow in [&mut question.first].into_iter().chain(&mut question.second) {
        tunnel::correct_source(&cluster, flow).await;
    }

    let before = change.map(|policies| {
        let before = Outcome::new(&world, &question);
        for policy in policies {
            if world.namespace(&policy.id.namespace).is_none() {
                notice(format_args!("note: {} is in neither end's namespace, so it cannot matter", policy.id));
            }
            world.put_policy(policy);
        }
        before
    });
    for (id, error) in world.policies().filter_map(|policy| Some((&policy.id, policy.error.as_ref()?))) {
        notice(format_args!("note: {id} closes the pods that it selects, since it cannot be compiled: {error}"));
    }
    let report = Report::new(&question, Outcome::new(&world, &question), before);
    format.print(&report)?;
    Ok(if report.is_allowed() { Answer::Yes } else { Answer::No })
}

impl Options {
    fn protocol(&self) -> Result<Option<Protocol>> {
        match (self.destination.protocol, self.protocol) {
            (Some(one), Some(other)) if one != other => {
                Err(Error::Input(format!("the port says {one} and --protocol says {other}; leave one out")))
            }
            (one, other) => Ok(one.or(other)),
        }
    }
}

/// The namespaces of these ends and their policies. No others bear on the verdict.
async fn surroundings(cluster: &Cluster, ends: impl Iterator<Item = &End>) -> Result<World> {
    let names: BTreeSet<&str> = ends.filter_map(ends::pod_of).map(|pod| &*pod.id.namespace).collect();
    let mut world = World::default();
    for name in names {
        let namespace = async { Ok(cluster.api.get::<Namespace>(&ApiPath::namespace(name)).await?) };
        let policies = ApiPath::new(["apis", "networking.k8s.io", "v1", "namespaces", name, "networkpolicies"]);
        let (namespace, policies) = try_join!(namespace, cluster.list(policies, |_: &Policy| true))?;
        world.put_namespace(namespace.ok_or_else(|| Error::Input(format!("the namespace {name:?} is gone")))?);
        policies.into_iter().for_each(|policy| world.put_policy(policy));
    }
    Ok(world)
}
