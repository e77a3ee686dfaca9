//! A cgroup of its own for each node, so that nodes neither see each other's pods nor leave any cgroup behind.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

const ROOT: &str = "/sys/fs/cgroup";

/// One folder for each hierarchy.
pub struct Cgroup(Vec<PathBuf>);

impl Cgroup {
    pub fn new() -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("tortie-test-{}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        Self(parents().iter().map(|parent| create(parent, &name)).collect())
    }

    /// The files that a process writes its id to, by a path that also works on a host, whose own `/sys` lacks them.
    pub fn member_lists(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|folder| format!("/proc/{}/root{}/cgroup.procs", std::process::id(), folder.display()))
    }
}

fn parents() -> Vec<PathBuf> {
    let root = Path::new(ROOT);
    if root.join("cgroup.controllers").exists() {
        // Our own cgroup has processes in it, so on v2 it cannot give a child any controller.
        return vec![root.to_owned()];
    }
    let parent = |line: &str| {
        let [_, controllers, path] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { return None };
        let mount = root.join(if controllers.is_empty() { "unified" } else { controllers.trim_start_matches("name=") });
        [mount.join(&path[1..]), mount].into_iter().find(|folder| folder.is_dir())
    };
    fs::read_to_string("/proc/self/cgroup").unwrap().lines().filter_map(parent).collect()
}

fn create(parent: &Path, name: &str) -> PathBuf {
    let folder = parent.join(name);
    fs::create_dir(&folder).unwrap_or_else(|error| panic!("cannot create {}: {error}", folder.display()));
    // On v1 a new cpuset has no CPU and no memory.
    for file in ["cpuset.cpus", "cpuset.mems"] {
        if let Ok(inherited) = fs::read(parent.join(file)) {
            fs::write(folder.join(file), inherited).unwrap();
        }
    }
    folder
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // The node's processes have been killed, but take a moment to go.
        let started = Instant::now();
        while !self.0.iter().all(|folder| remove(folder)) && started.elapsed() < Duration::from_secs(20) {
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}

fn remove(folder: &Path) -> bool {
    let Ok(entries) = fs::read_dir(folder) else { return true };
    let mut children = entries.flatten().map(|entry| entry.path()).filter(|path| path.is_dir());
    children.all(|child| remove(&child)) && fs::remove_dir(folder).is_ok()
}
