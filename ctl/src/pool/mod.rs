//! `pool`: each command but `list` comes down to edits, which are checked and made in one way.

mod documents;
mod edit;
mod spec;
mod stored;
mod surroundings;
mod vacating;

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::path::PathBuf;

use ipnetwork::IpNetwork;
use serde::Serialize;
use tortie_datastore::model::{self, PoolSpec};

use self::edit::{Edit, Outcome};
use self::stored::{Listing, StoredPool};
use crate::consent::Consent;
use crate::error::{Answer, Error, Result};
use crate::output::{Format, notice};
use crate::{cluster, manifests};

/// Every ADD reads all the pools.
const MOST_POOLS: usize = 1000;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the pools; as JSON or YAML, in the form that apply reads
    List,
    #[command(flatten)]
    Change(Change),
}

#[derive(clap::Subcommand)]
pub enum Change {
    /// Add a pool
    Create(Create),
    /// Create or change the pools in files: Calico's IPPool, or its old ipPool
    Apply {
        /// A file, a folder, or - for standard input
        #[arg(short = 'f', long = "filename", value_name = "FILE", required = true)]
        files: Vec<PathBuf>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Stop giving out a pool's addresses; its pods keep theirs
    Disable(Target),
    /// Give out a disabled pool's addresses again
    Enable(Target),
    /// Delete a pool that no pod uses
    Delete(Target),
    /// Grow a pool in place, or shrink it to the part that is in use
    Resize {
        #[command(flatten)]
        target: Target,
        /// The new CIDR, or only its prefix length, such as /15
        cidr: String,
    },
}

#[derive(clap::Args)]
pub struct Target {
    /// Its name or CIDR
    pool: String,
    #[command(flatten)]
    consent: Consent,
}

#[derive(clap::Args)]
pub struct Create {
    name: String,
    #[arg(value_parser = spec::parse_range)]
    cidr: IpNetwork,
    /// The prefix length of its blocks [default: 26, or 122 for IPv6]
    #[arg(long, value_name = "LENGTH")]
    block_size: Option<u8>,
    /// What carries its traffic between nodes
    #[arg(long, value_name = "KIND", default_value = "vxlan", ignore_case = true)]
    tunnel: Tunnel,
    /// Masquerade what leaves the pools [default: true for IPv4 and unique local IPv6]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    nat_outgoing: Option<bool>,
    /// The nodes that use it, such as "zone == 'a'"
    #[arg(long, value_name = "SELECTOR")]
    node_selector: Option<String>,
    /// The namespaces that use it
    #[arg(long, value_name = "SELECTOR")]
    namespace_selector: Option<String>,
    /// Only for pods that name it
    #[arg(long)]
    manual: bool,
    /// Give out none of its addresses yet
    #[arg(long)]
    disabled: bool,
    #[command(flatten)]
    consent: Consent,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Tunnel {
    Vxlan,
    VxlanCrossSubnet,
    Ipip,
    IpipCrossSubnet,
    None,
}

pub async fn run(command: &Command, cluster: &cluster::Options, format: Format) -> Result<Answer> {
    let may_be_first = matches!(command, Command::Change(Change::Create(_) | Change::Apply { .. }));
    let datastore = if may_be_first { cluster.store_or_new().await? } else { cluster.store().await? };
    let pools = StoredPool::all(&datastore.store).await?;
    let Command::Change(change) = command else { return format.print(&Listing(pools)).map(|()| Answer::Yes) };
    let (edits, consent) = match change {
        Change::Create(options) => (vec![options.edit(&pools)?], options.consent),
        Change::Apply { files, consent } => (applied(files, &pools)?, *consent),
        Change::Disable(target) => (vec![target.disabled(true, &pools)?], target.consent),
        Change::Enable(target) => (vec![target.disabled(false, &pools)?], target.consent),
        Change::Resize { target, cidr } => (vec![target.resized(cidr, &pools)?], target.consent),
        Change::Delete(Target { pool, consent }) => {
            (vec![Edit::new(&StoredPool::find(&pools, pool)?.name, None, &pools)], *consent)
        }
    };
    let mut report = Report { pools: Vec::new() };
    let outcome = edit::make(&datastore, &pools, edits, consent, &mut report.pools).await;
    if !report.pools.is_empty() {
        format.print(&report)?;
    }
    outcome.map(|()| Answer::Yes)
}

fn applied(files: &[PathBuf], pools: &[StoredPool]) -> Result<Vec<Edit>> {
    let (mut edits, mut names) = (Vec::new(), BTreeSet::new());
    for manifest in manifests::read(files)? {
        let Some(wanted) = documents::read(&manifest) else {
            notice(format_args!("note: {} is no pool, and is left out", manifest.describe()));
            continue;
        };
        let (name, pool) = wanted.and_then(|wanted| wanted.over(pools)).map_err(|problem| manifest.error(problem))?;
        if edits.len() == MOST_POOLS {
            return Err(Error::Input(format!("the files have over {MOST_POOLS} pools; apply fewer at once")));
        }
        edits.push(Edit::new(&name, Some(pool), pools));
        if !names.insert(name) {
            return Err(manifest.error("it is given twice; keep one"));
        }
    }
    if edits.is_empty() {
        return Err(Error::Input("the files have no IPPool or ipPool; check what -f names".to_owned()));
    }
    Ok(edits)
}

impl Create {
    fn edit(&self, pools: &[StoredPool]) -> Result<Edit> {
        spec::check_name(&self.name).map_err(Error::Input)?;
        if pools.iter().any(|pool| pool.name == self.name) {
            let advice = "change it with pool apply or pool resize";
            return Err(Error::Refused(format!("pool {} exists already; {advice}", self.name)));
        }
        let (vxlan, ipip) = match self.tunnel {
            Tunnel::Vxlan => (Some("Always"), None),
            Tunnel::VxlanCrossSubnet => (Some("CrossSubnet"), None),
            Tunnel::Ipip => (None, Some("Always")),
            Tunnel::IpipCrossSubnet => (None, Some("CrossSubnet")),
            Tunnel::None => (None, None),
        };
        let is_private = !matches!(self.cidr, IpNetwork::V6(cidr) if !cidr.ip().is_unique_local());
        let spec = PoolSpec {
            cidr: self.cidr.to_string(),
            block_size: self.block_size,
            vxlan_mode: vxlan.map(str::to_owned),
            ipip_mode: ipip.map(str::to_owned),
            nat_outgoing: self.nat_outgoing.unwrap_or(is_private),
            disabled: self.disabled,
            node_selector: self.node_selector.clone(),
            namespace_selector: self.namespace_selector.clone(),
            // A tunnel is in no namespace, and Calico refuses a pool that selects namespaces for one.
            allowed_uses: self.namespace_selector.iter().map(|_| "Workload".to_owned()).collect(),
            assignment_mode: self.manual.then(|| "Manual".to_owned()),
            ..PoolSpec::default()
        };
        let spec = spec::complete(spec).map_err(Error::Input)?;
        Ok(Edit::new(&self.name, Some(model::Pool::new(&self.name, spec)), pools))
    }
}

impl Target {
    fn disabled(&self, disabled: bool, pools: &[StoredPool]) -> Result<Edit> {
        let stored = StoredPool::find(pools, &self.pool)?;
        let mut pool = stored.readable()?;
        pool.spec.disabled = disabled;
        Ok(Edit::new(&stored.name, Some(pool), pools))
    }

    fn resized(&self, size: &str, pools: &[StoredPool]) -> Result<Edit> {
        let stored = StoredPool::find(pools, &self.pool)?;
        let mut pool = stored.readable()?;
        let length = size.trim().trim_start_matches('/').parse().ok();
        let around = stored.cidr().zip(length).and_then(|(old, length)| tortie_ipam::enclosing(old.ip(), length));
        let (cidr, block_size) = (around.map_or(size.to_owned(), |cidr| cidr.to_string()), spec::block_size(&pool));
        pool.spec = spec::complete(PoolSpec { cidr, block_size, ..pool.spec }).map_err(Error::Input)?;
        Ok(Edit::new(&stored.name, Some(pool), pools))
    }
}

#[derive(Serialize)]
struct Report {
    pools: Vec<Outcome>,
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.pools.iter().try_for_each(|outcome| writeln!(f, "{outcome}"))
    }
}
