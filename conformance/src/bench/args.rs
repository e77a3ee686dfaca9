//! The command line of `bench`, and the contenders that it names.

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use clap::{Args, value_parser};

use super::requests::MetricsUrl;
use crate::cli::{HostArgs, PluginArgs, PodName, parse_pod, parse_variable};
use crate::lab::Setup;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
}

#[derive(Args)]
#[command(args_override_self = true)]
pub struct BenchArgs {
    /// The network configurations to compare; each goes by its file's name, without the extension
    #[arg(value_name = "CONFIG", required = true)]
    configs: Vec<PathBuf>,
    /// A folder of plugin binaries; may be repeated
    #[arg(long, value_name = "DIR", required = true)]
    plugin_dir: Vec<PathBuf>,
    /// How many pods a host is filled with, one by one or in a burst
    #[arg(long, value_name = "PODS", default_value_t = 110, value_parser = value_parser!(u16).range(1..=1000))]
    pub fill: u16,
    /// How many times to fill and empty each host one call at a time
    #[arg(long, value_name = "COUNT", default_value_t = 1, value_parser = value_parser!(u16).range(1..=100))]
    pub rounds: u16,
    /// How many times to fill and empty each host with all its calls at once
    #[arg(long, value_name = "COUNT", default_value_t = 3, value_parser = value_parser!(u16).range(..=100))]
    pub bursts: u16,
    /// The rest after a call, so that what it leaves running does not slow the next
    #[arg(long, value_name = "MILLISECONDS", default_value_t = 50, value_parser = value_parser!(u64).range(..=60_000))]
    pub pause: u64,
    /// The rest after a burst, and before requests are counted
    #[arg(long, value_name = "MILLISECONDS", default_value_t = 3000, value_parser = value_parser!(u64).range(..=600_000))]
    pub settle: u64,
    /// How long one call may take before it is killed
    #[arg(long, value_name = "SECONDS", default_value_t = 120, value_parser = value_parser!(u64).range(1..=3600))]
    timeout: u64,
    /// How to write the figures
    #[arg(long, value_enum, default_value_t = Format::Table)]
    pub format: Format,
    /// A variable for the plugins, which otherwise inherit only PATH; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_variable)]
    env: Vec<(String, String)>,
    /// Name Kubernetes pods in CNI_ARGS: PREFIX0, PREFIX1 and so on, which must exist
    #[arg(long, value_name = "CONFIG=NAMESPACE/PREFIX", value_parser = for_one(parse_pod), help_heading = ONE)]
    pods: Vec<(String, PodName)>,
    /// Count requests at this plain HTTP metrics page of etcd or the API server, as the plugin's host reaches it
    #[arg(long, value_name = "CONFIG=URL", value_parser = for_one(MetricsUrl::parse), help_heading = ONE)]
    metrics: Vec<(String, MetricsUrl)>,
    /// Run in the namespaces of a process, such as the plugin's agent; the plugin will change that host
    #[arg(long, value_name = "CONFIG=/proc/PID/ns", value_parser = for_one(|path| Ok(PathBuf::from(path))), help_heading = ONE)]
    on: Vec<(String, PathBuf)>,
    #[command(flatten)]
    pub host: HostArgs,
}

const ONE: &str = "For one configuration; each may be repeated";

type Parse<T> = fn(&str) -> Result<T, &'static str>;

fn for_one<T>(parse: Parse<T>) -> impl Fn(&str) -> Result<(String, T), &'static str> + Clone {
    move |text| {
        let (name, value) = text.split_once('=').ok_or("begin with the name of a configuration and =")?;
        Ok((name.trim().to_owned(), parse(value.trim())?))
    }
}

pub struct Contender {
    pub name: String,
    pub setup: Setup,
    pub metrics: Vec<MetricsUrl>,
    pub namespaces: Option<PathBuf>,
}

impl BenchArgs {
    pub fn contenders(&self) -> anyhow::Result<Vec<Contender>> {
        let name_of = |config: &PathBuf| config.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let names: Vec<String> = self.configs.iter().map(name_of).collect();
        if let Some((_, name)) = names.iter().enumerate().find(|(index, name)| names[..*index].contains(name)) {
            bail!("two configurations are called {name:?}; rename one file");
        }
        let mentioned = self.pods.iter().map(|it| &it.0).chain(self.metrics.iter().map(|it| &it.0));
        for name in mentioned.chain(self.on.iter().map(|it| &it.0)) {
            ensure!(names.contains(name), "no configuration is called {name:?}; use one of {names:?}");
        }
        self.configs.iter().zip(names).map(|(config, name)| self.contender(config, name)).collect()
    }

    fn contender(&self, config: &std::path::Path, name: String) -> anyhow::Result<Contender> {
        let mut setup = Setup::load(&PluginArgs {
            config: config.to_owned(),
            plugin_dir: self.plugin_dir.clone(),
            timeout: self.timeout,
            parallel: self.fill,
            cni_args: Vec::new(),
            pods: Vec::new(),
            capability_args: None,
            env: self.env.clone(),
        })?;
        if let Some(PodName { namespace, name }) = given(&self.pods, &name).last() {
            let pod = |number: u16| PodName { namespace: namespace.clone(), name: format!("{name}{number}") };
            setup.pod_names = (0..self.fill).map(pod).collect();
        }
        let namespaces = given(&self.on, &name).last().cloned();
        if let Some(folder) = &namespaces {
            let advice = || format!("cannot use --on {folder:?}; as root, name the folder /proc/PID/ns of a process");
            std::fs::read_link(folder.join("net")).with_context(advice)?;
        }
        Ok(Contender { metrics: given(&self.metrics, &name).cloned().collect(), namespaces, setup, name })
    }
}

fn given<'a, T>(all: &'a [(String, T)], name: &str) -> impl Iterator<Item = &'a T> {
    all.iter().filter(move |(whose, _)| whose == name).map(|(_, value)| value)
}
