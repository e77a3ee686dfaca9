//! The programs that run on the node itself.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::files::Files;

pub const FELIX: &[&str] = &["calico-node", "calico-felix"];

pub struct Process {
    /// As the kernel has it: 15 bytes at most.
    pub name: String,
    pub arguments: Vec<String>,
}

/// Leaves out what runs in pods and in nested nodes.
pub fn on_this_network(files: &Files) -> Vec<Process> {
    // Each network namespace has its own inode for this file, and unlike `ns/net` it takes no right to trace.
    let network = |process: &Path| process.join("net/dev").metadata().ok().map(|metadata| metadata.ino());
    let ours = network(Path::new("/proc/thread-self"));
    let read = |process: &Path| {
        network(process).filter(|network| Some(*network) == ours)?;
        let line = String::from_utf8_lossy(&fs::read(process.join("cmdline")).ok()?).into_owned();
        let name = fs::read_to_string(process.join("comm")).ok()?.trim_end().to_owned();
        Some(Process { name, arguments: line.split('\0').map(str::to_owned).collect() })
    };
    let entries = fs::read_dir(files.locate(Path::new("/proc"))).into_iter().flatten().flatten();
    let numbered = entries.filter(|entry| entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit));
    numbered.filter_map(|entry| read(&entry.path())).collect()
}

pub fn runs(processes: &[Process], names: &[&str]) -> bool {
    processes.iter().any(|process| names.contains(&process.name.as_str()))
}

impl Process {
    /// Every value of a flag, written `--flag value` or `--flag=value`, with one dash or two.
    pub fn values_of(&self, names: &[&str]) -> Vec<&str> {
        let value = |(index, argument): (usize, &'_ String)| {
            let is_it = |name: &str| name.starts_with('-') && names.contains(&name.trim_start_matches('-'));
            match argument.split_once('=') {
                Some((name, _)) if is_it(name) => self.arguments[index].get(name.len() + 1..),
                None if is_it(argument) => self.arguments.get(index + 1).map(String::as_str),
                _ => None,
            }
        };
        self.arguments.iter().enumerate().filter_map(value).collect()
    }
}
