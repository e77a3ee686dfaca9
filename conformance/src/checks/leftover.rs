//! What stays on the host after DEL.
//!
//! Another pod is attached throughout, so what pods share, such as a bridge, is there before the first look.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::{Check, should};
use crate::kernel::{eventually, firewall_entries};
use crate::lab::{Lab, listed};
use crate::sandbox::SCRATCH;
use crate::verdict::{Step, Verdict, require};

const SECTION: &str = "2 DEL";
/// Of each file, only this much is searched.
const MAX_SEARCHED_BYTES: u64 = 16 << 20;

pub const CHECKS: &[Check] = &[
    should("leftover.links", SECTION, "DEL leaves no link or address on the host", links),
    should("leftover.routes", SECTION, "DEL leaves no route, rule or permanent neighbour", routes),
    should("leftover.firewall", SECTION, "DEL leaves no nftables chain or rule", firewall),
    should("leftover.files", SECTION, "DEL leaves no file that names the container", files),
];

fn links(lab: &Lab) -> Verdict {
    nothing_new(lab, |_| Ok(lab.host.netns.state()?.link_entries()))
}

fn routes(lab: &Lab) -> Verdict {
    nothing_new(lab, |_| Ok(lab.host.netns.state()?.routing_entries()))
}

fn firewall(lab: &Lab) -> Verdict {
    nothing_new(lab, |_| firewall_entries())
}

fn files(lab: &Lab) -> Verdict {
    nothing_new(lab, |container_id| {
        let mut found = BTreeSet::new();
        for folder in &lab.host.written {
            let files = files_naming(&folder.stored_in, Path::new(""), container_id);
            found.extend(files.iter().map(|file| folder.seen_as.join(file).display().to_string()));
        }
        Ok(found)
    })
}

/// `look` is given the id of the container that comes and goes.
fn nothing_new(lab: &Lab, look: impl Fn(&str) -> io::Result<BTreeSet<String>>) -> Verdict {
    lab.attached()?;
    let pod = lab.pod()?;
    let before = look(&pod.container_id)?;
    let passing = lab.attach(pod).preparing()?;
    lab.del(&passing).preparing()?;
    eventually(|| {
        let after = look(&passing.pod.container_id)?;
        require!(after.is_subset(&before), "left behind: {}", listed(after.difference(&before)));
        Ok(())
    })
}

/// Paths under `root` with the text in their name, their link's target or their content. Logs are left out.
fn files_naming(root: &Path, folder: &Path, text: &str) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(root.join(folder)).into_iter().flatten().flatten() {
        let (path, relative) = (entry.path(), folder.join(entry.file_name()));
        let Ok(kind) = entry.file_type() else { continue };
        if path == Path::new(SCRATCH) || path.extension().is_some_and(|extension| extension == "log") {
            continue;
        }
        let target = fs::read_link(&path).unwrap_or_default();
        let is_named = [&relative, &target].iter().any(|name| name.to_string_lossy().contains(text));
        if is_named || (kind.is_file() && holds(&path, text)) {
            found.push(relative);
        } else if kind.is_dir() {
            found.extend(files_naming(root, &relative, text));
        }
    }
    found
}

fn holds(file: &Path, text: &str) -> bool {
    let mut content = Vec::new();
    let read = File::open(file).and_then(|file| file.take(MAX_SEARCHED_BYTES).read_to_end(&mut content));
    read.is_ok() && String::from_utf8_lossy(&content).contains(text)
}
