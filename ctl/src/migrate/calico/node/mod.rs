//! The steps on a node. Each can be cut short and repeated, or be followed by its opposite.

mod configs;
mod routes;
mod tunnels;

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use ipnetwork::IpNetwork;
use tokio::time::{Instant, sleep};
use tortie_nftables::foreign::{Author, Ruleset};

use crate::errand::NODE_ROOT;
use crate::error::{Error, Result};
use crate::kernel::{Kernel, failed};

const FELIX: Author = Author { chain_prefix: "cali-", comment_prefix: "cali:" };
const FELIX_TABLES: [&str; 2] = ["calico", "calico-arp"];
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[group(id = "on-node")]
pub struct Options {
    #[arg(long, hide = true, conflicts_with_all = ["dry_run", "rollback"])]
    pub on_node: Option<Step>,
    #[arg(long, hide = true, default_value = NODE_ROOT)]
    node_root: PathBuf,
    #[arg(long, hide = true, default_value = "/node/etc/cni/net.d")]
    conf_dir: PathBuf,
    #[arg(long = "pool", hide = true)]
    pools: Vec<IpNetwork>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Step {
    /// Makes Felix's tunnels and routes the agent's. Felix's rules go on policing the pods
    Adopt,
    /// Removes those rules, and Calico's config
    Retire,
    /// Makes the tunnels, the routes and the config Calico's. Our rules go on policing the pods
    GiveBack,
}

pub async fn run(step: Step, options: &Options) -> Result<()> {
    let (kernel, folder) = (Kernel::open()?, &options.conf_dir);
    match step {
        Step::Adopt => {
            configs::check(folder)?;
            // Its pod has no grace period, so the Pod goes before the process does.
            wait_until("calico-node still runs", || Ok(!runs_calico(&options.node_root))).await?;
            tunnels::adopt(&kernel).await?;
            routes::adopt(&kernel, &options.pools).await
        }
        Step::Retire => {
            let _turn = lock(File::open(folder), folder).await?;
            configs::retire(folder)?;
            routes::adopt(&kernel, &options.pools).await?;
            tunnels::clear_ipip(&kernel).await?;
            remove_rules(&options.node_root).await
        }
        Step::GiveBack => {
            configs::restore(folder)?;
            tunnels::give_back(&kernel).await?;
            routes::give_back(&kernel).await
        }
    }
}

fn runs_calico(root: &Path) -> bool {
    let mut processes = fs::read_dir(root.join("proc")).into_iter().flatten().flatten();
    processes.any(|process| fs::read(process.path().join("comm")).is_ok_and(|name| name == b"calico-node\n"))
}

/// They would drop all that comes from a pod that Felix never heard of.
async fn remove_rules(root: &Path) -> Result<()> {
    let path = root.join("run/xtables.lock");
    let _turn = lock(File::options().create(true).append(true).open(&path), &path).await?;
    let remove = || {
        let ruleset = Ruleset::open()?;
        ruleset.remove_from_iptables(FELIX)?;
        for table in ruleset.tables()?.iter().filter(|table| FELIX_TABLES.contains(&table.name.as_str())) {
            ruleset.delete_table(table)?;
        }
        ruleset.iptables_used_by(FELIX)
    };
    match remove().map_err(failed("remove Felix's rules"))?.as_slice() {
        [] => Ok(()),
        tables => Err(Error::Refused(format!("Felix's rules came back in {}; stop it", tables.join(", ")))),
    }
}

async fn lock(opened: std::io::Result<File>, path: &Path) -> Result<File> {
    let file = opened.map_err(failed(format!("open {path:?}")))?;
    let is_locked = || match file.try_lock() {
        Err(TryLockError::Error(error)) => Err(failed(format!("lock {path:?}"))(error)),
        outcome => Ok(outcome.is_ok()),
    };
    wait_until(&format!("another program holds {path:?}"), is_locked).await.map(|()| file)
}

async fn wait_until(fault: &str, holds: impl Fn() -> Result<bool>) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    while !holds()? {
        if Instant::now() >= deadline {
            return Err(Error::Refused(format!("{fault} after {PATIENCE:?}; stop it, and run this again")));
        }
        sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}
