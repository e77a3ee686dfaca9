//! Which network config the runtime takes, and whether that is ours.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tortie::Setup;
use tortie_conflist::{Brand, INSTALL_RECORD, Network, is_config_name};

use super::files::Files;
use super::runtime::{Runtime, USUAL_CONF_DIR};
use crate::doctor::report::{Fault, Verdict};

const REINSTALL: &str = "restart Tortie's pod on the node, which installs it again";

pub struct Configs {
    pub ours: Option<Network>,
    /// Absent too if the plugin would refuse ours.
    pub setup: Option<Setup>,
    /// Those that sort after ours, and so are not in use.
    pub later: Vec<(PathBuf, Network)>,
    pub verdict: Verdict,
}

struct Candidate {
    path: PathBuf,
    /// Absent if no runtime could use it.
    network: Option<Network>,
    is_installed: bool,
}

impl Configs {
    pub fn read(files: &Files, runtime: &Runtime, installed_in: &[PathBuf]) -> Self {
        let without_ours = |verdict| Self { ours: None, setup: None, later: Vec::new(), verdict };
        let mut earlier = match candidates(files, &runtime.conf_dir) {
            Ok(candidates) => candidates,
            Err(reason) => return without_ours(Err(reason)),
        };
        let Some(place) = place_of_ours(&earlier) else {
            let fault = missing(files, runtime, installed_in, &earlier);
            return without_ours(Ok(Vec::from_iter(runtime.doubt.is_none().then_some(fault))));
        };
        let mut rest = earlier.split_off(place).into_iter().filter_map(|it| Some((it.path, it.network?)));
        let Some((path, ours)) = rest.next() else { return without_ours(Ok(Vec::new())) };
        let mut faults = shadows(runtime, &earlier, &path);
        let setup = Setup::parse(ours.text().as_bytes());
        let refusal = |error| Fault::told(format!("the plugin refuses {}: {error}", path.display()), REINSTALL);
        faults.extend(setup.as_ref().err().map(refusal));
        Self { ours: Some(ours), setup: setup.ok(), later: rest.collect(), verdict: Ok(faults) }
    }
}

/// In the order in which runtimes try them.
fn candidates(files: &Files, folder: &Path) -> Result<Vec<Candidate>, String> {
    let unreadable = |path: &Path, error| format!("{} cannot be read ({error}); run this as root", path.display());
    let record = files.text(&folder.join(INSTALL_RECORD)).unwrap_or_default();
    let record: Value = serde_json::from_str(&record).unwrap_or_default();
    let mut found = Vec::new();
    for name in files.names_in(folder).map_err(|error| unreadable(folder, error))? {
        let path = folder.join(&name);
        if !is_config_name(&name) || files.locate(&path).is_dir() {
            continue;
        }
        let network = match files.text(&path) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => return Err(unreadable(&path, error)),
            text => text.ok().and_then(|text| Network::parse(&text).ok()),
        };
        found.push(Candidate { path, network, is_installed: record["files"][&name]["digests"][0].is_string() });
    }
    Ok(found)
}

/// A config that names Calico's plugin may be Calico's own, so it counts last.
fn place_of_ours(candidates: &[Candidate]) -> Option<usize> {
    let rank = |it: &Candidate| Some((!it.is_installed, it.network.as_ref()?.brand()? == Brand::Calico));
    candidates.iter().enumerate().filter_map(|(place, it)| Some((rank(it)?, place))).min().map(|(_, place)| place)
}

fn shadows(runtime: &Runtime, earlier: &[Candidate], ours: &Path) -> Vec<Fault> {
    // Multus goes first by design, and hands each pod on to the config that follows its own.
    let is_multus = |network: &Network| network.chain().iter().any(|plugin| plugin.starts_with("multus"));
    let is_in_the_way = |it: &&Candidate| it.network.as_ref().map_or(!runtime.skips_invalid, |it| !is_multus(it));
    let fault = |candidate: &Candidate| {
        let effect = match &candidate.network {
            Some(network) => format!("gives new pods to {}", Vec::from_iter(network.chain()).join(" and ")),
            None => "loads no network, since that file is not a valid config".to_owned(),
        };
        let path = candidate.path.display();
        Fault::new(
            format!("{path} sorts ahead of {}, so {} {effect}", ours.display(), runtime.name),
            format!("move {path} out of that folder, stop whatever writes it, and restart the pods made since"),
        )
    };
    earlier.iter().filter(is_in_the_way).map(fault).collect()
}

fn missing(files: &Files, runtime: &Runtime, installed_in: &[PathBuf], found: &[Candidate]) -> Fault {
    let (name, folder) = (runtime.name, runtime.conf_dir.display());
    if let Some(damaged) = found.iter().find(|candidate| candidate.is_installed) {
        let path = damaged.path.display();
        return Fault::new(
            format!("{path} is no longer a valid config of Tortie's"),
            format!("delete it, and {REINSTALL}"),
        );
    }
    let has_ours = |other: &&Path| candidates(files, other).is_ok_and(|found| place_of_ours(&found).is_some());
    match installed_in.iter().map(PathBuf::as_path).chain([Path::new(USUAL_CONF_DIR)]).find(has_ours) {
        Some(other) => Fault::new(
            format!("Tortie's config is in {}, but {name} reads {folder}", other.display()),
            format!("install with cni.confDir={folder}"),
        ),
        None => Fault::new(
            format!("{folder}, which {name} reads, has no config of Tortie's"),
            "install Tortie on this node; if it is installed, read the log of its install-cni container",
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ours_is_the_one_that_was_installed_and_else_the_first_that_names_tortie() {
        let candidate = |word: &str| Candidate {
            path: PathBuf::new(),
            network: Network::parse(&format!(r#"{{"name": "n", "type": "{}"}}"#, word.trim_end_matches('*'))).ok(),
            is_installed: word.ends_with('*'),
        };
        let place = |words: &str| place_of_ours(&Vec::from_iter(words.split(' ').map(candidate)));
        let lists = ["calico tortie", "tortie tortie*", "flannel calico", "calico* tortie", "flannel* bridge"];
        assert_eq!(lists.map(place), [Some(1), Some(1), Some(1), Some(0), None]);
    }
}
