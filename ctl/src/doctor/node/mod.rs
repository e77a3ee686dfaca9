//! One node, examined from the node itself, with the plugin's own config and credentials.

mod access;
mod agent;
mod binaries;
mod configs;
mod files;
mod firewall;
mod leftovers;
mod mtu;
mod name;
mod network;
mod paths;
mod ping;
mod processes;
mod routes;
mod runtime;

use std::path::PathBuf;

use tortie::Setup;
use tortie_datastore::Error as StoreError;
use tortie_wiring::Netlink;

use self::access::Access;
use self::agent::Agent;
use self::configs::Configs;
use self::files::Files;
use self::processes::Process;
use self::runtime::Runtime;
use super::report::{Check, Report, Verdict};
use super::survey::Survey;
use super::{policies, pools};
use crate::cluster;
use crate::error::{Error, Result};

const OF_CLUSTER: [Check; 3] = [Check::PoolSpace, Check::PoolOverlap, Check::CalicoPolicies];
const OF_NETWORK: [Check; 4] = [Check::Routes, Check::Tunnel, Check::Mtu, Check::Forwarding];
const OF_PLUGIN: [Check; 6] =
    [Check::Token, Check::Rbac, Check::Datastore, Check::NodeName, Check::Leftovers, Check::Agent];

#[derive(clap::Args)]
#[group(id = "machine")]
pub struct Options {
    /// The folder that the container runtime reads network configs from [default: as its config says]
    #[arg(long, value_name = "FOLDER")]
    cni_conf_dir: Option<PathBuf>,
    /// A folder that it looks for plugins in; may be repeated [default: as its config says]
    #[arg(long, value_name = "FOLDER")]
    cni_bin_dir: Vec<PathBuf>,
    /// Where the node's root folder is mounted, for a run in a container
    #[arg(long, value_name = "FOLDER", default_value = "/", requires = "here")]
    root: PathBuf,
    /// The name that this machine has in Kubernetes
    #[arg(long, value_name = "NAME", requires = "here")]
    kubelet_name: Option<String>,
    /// A folder that install-cni writes to, if it is not a usual one; may be repeated
    #[arg(long, value_name = "FOLDER", requires = "here")]
    installed_in: Vec<PathBuf>,
}

impl Options {
    /// Those that hold on every node, to be passed on.
    pub fn folder_flags(&self) -> impl Iterator<Item = String> {
        let conf = self.cni_conf_dir.iter().map(|folder| format!("--cni-conf-dir={}", folder.display()));
        conf.chain(self.cni_bin_dir.iter().map(|folder| format!("--cni-bin-dir={}", folder.display())))
    }
}

/// What the checks of a node that has our config share.
struct Machine<'a> {
    files: &'a Files,
    processes: &'a [Process],
    netlink: Netlink,
    setup: &'a Setup,
    agent: Agent,
    /// What the plugin calls this node.
    name: String,
}

pub async fn examine(options: &super::Options, operator: &cluster::Options) -> Result<Report> {
    let files = &Files::under(&options.machine.root)?;
    let processes = &processes::on_this_network(files);
    let mut report = Report::default();
    let configs = examine_install(&mut report, files, processes, &options.machine);
    let mut name = options.machine.kubelet_name.clone().unwrap_or_else(name::of_host);
    if let Some(setup) = &configs.setup {
        let netlink = Netlink::open().map_err(|error| Error::Access(error.to_string()))?;
        let agent = Agent::ask(files, setup, operator.request_timeout).await;
        let machine = Machine { files, processes, netlink, setup, agent, name: name::of_plugin(files, setup) };
        report.record(Check::Leftovers, leftovers::examine(&machine, &configs).await);
        machine.agent.examine(&mut report);
        examine_running(&mut report, &machine, options, operator).await;
        name = options.machine.kubelet_name.clone().unwrap_or(machine.name);
    } else {
        let of_cluster = if options.skip_cluster { &[][..] } else { &OF_CLUSTER };
        report.record_skipped(&[&OF_PLUGIN, &OF_NETWORK[..], of_cluster].concat(), "they need Tortie's network config");
    }
    let mut whole = Report::default();
    whole.add_node(&name, Ok(report));
    Ok(whole)
}

fn examine_install(report: &mut Report, files: &Files, processes: &[Process], options: &Options) -> Configs {
    let runtime = Runtime::find(files, processes, options);
    let configs = Configs::read(files, &runtime, &options.installed_in);
    report.record(Check::Config, configs.verdict.clone());
    let network = configs.ours.as_ref().ok_or_else(|| "they need Tortie's network config".to_owned());
    report.record(Check::Binaries, network.map(|it| binaries::examine(files, &runtime, it, &options.installed_in)));
    if let Some(doubt) = &runtime.doubt {
        report.record_skipped(&[Check::Config, Check::Binaries], doubt);
    }
    configs
}

async fn examine_running(
    report: &mut Report,
    machine: &Machine<'_>,
    options: &super::Options,
    operator: &cluster::Options,
) {
    let access = Access::examine(report, machine, operator).await;
    let kubelet_name = options.machine.kubelet_name.as_deref();
    report.record(Check::NodeName, Ok(name::against_agent(machine)));
    report.record(Check::NodeName, name::against_kubernetes(machine, &access, kubelet_name).await);
    let survey = match &access.store {
        Ok(store) => network::examine(report, machine, store.as_ref()).await.map_err(|error| error.to_string()),
        Err(reason) => Err(reason.clone()),
    };
    match survey {
        Ok(_) if options.skip_cluster => {}
        Ok(survey) => examine_cluster(report, machine, &access, &survey, options).await,
        Err(reason) => {
            report.record_skipped(&OF_NETWORK, &reason);
            report.record_skipped(if options.skip_cluster { &[] } else { &OF_CLUSTER }, &reason);
        }
    }
}

async fn examine_cluster(
    report: &mut Report,
    machine: &Machine<'_>,
    access: &Access,
    survey: &Survey,
    options: &super::Options,
) {
    let Ok(Some(store)) = &access.store else { return };
    report.record(Check::Datastore, Ok(survey.corrupt.clone()));
    let services = match &access.api {
        Ok(api) => pools::service_ranges(api.as_ref(), &options.service_cidrs).await,
        Err(reason) => Err(reason.clone()),
    };
    // The plugin may not read those ranges. An agent that routes does, and complains of an overlap.
    let is_left_to_agent = machine.agent.description().is_some_and(|agent| agent.routes);
    pools::examine(report, survey, services.or_else(|why| if is_left_to_agent { Ok(Vec::new()) } else { Err(why) }));
    report.record(Check::CalicoPolicies, examine_policies(machine, store).await);
}

async fn examine_policies(machine: &Machine<'_>, store: &tortie_datastore::Store) -> Verdict {
    if processes::runs(machine.processes, processes::FELIX) {
        return Ok(Vec::new());
    }
    match (policies::unenforced(store).await, machine.agent.description().and_then(|agent| agent.calico_policies)) {
        (Err(StoreError::Denied(_)), Some(0)) => Ok(Vec::new()),
        (Err(StoreError::Denied(_)), Some(count)) => {
            Ok(vec![policies::fault(&format!("the {count} of Calico's own policies that the agent has seen"))])
        }
        (Err(StoreError::Denied(_)), None) => Err("the plugin may not list them; pass --kubeconfig".to_owned()),
        (outcome, _) => outcome.map_err(|error| error.to_string()),
    }
}
