//! The folders that the container runtime really uses, from its command line and its config.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::Options;
use super::files::Files;
use super::processes::Process;

pub const USUAL_CONF_DIR: &str = "/etc/cni/net.d";
pub const USUAL_BIN_DIR: &str = "/opt/cni/bin";
/// k3s and RKE2 may hide containerd's command line.
const CONTAINERD_CONFIGS: [&str; 3] = [
    "/var/lib/rancher/k3s/agent/etc/containerd/config.toml",
    "/var/lib/rancher/rke2/agent/etc/containerd/config.toml",
    "/etc/containerd/config.toml",
];
/// The plugin that holds the CNI settings, in versions 1, 2 and 3 of containerd's config.
const CRI_PLUGINS: [&str; 3] = ["cri", "io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime"];
/// Ends a cycle of imports.
const MOST_FILES: usize = 64;

#[derive(Debug, PartialEq)]
pub struct Runtime {
    pub name: &'static str,
    pub conf_dir: PathBuf,
    pub bin_dirs: Vec<PathBuf>,
    pub runs_loopback: bool,
    /// It passes over a config that it cannot parse, where containerd gives up.
    pub skips_invalid: bool,
    /// Why the folders are only a guess.
    pub doubt: Option<String>,
}

impl Runtime {
    pub fn find(files: &Files, processes: &[Process], options: &Options) -> Self {
        let of = |process: &Process| match process.name.as_str() {
            "containerd" => Self::containerd(files, process).transpose(),
            "crio" => Some(Self::crio(files, process)),
            _ => None,
        };
        let found = processes.iter().find_map(of).unwrap_or_else(|| Err("no containerd or CRI-O is seen here".into()));
        let mut runtime = found.unwrap_or_else(|why| {
            let is_told = options.cni_conf_dir.is_some() && !options.cni_bin_dir.is_empty();
            let doubt = format!("{why}, so its folders are a guess; pass --cni-conf-dir and --cni-bin-dir");
            Self { doubt: (!is_told).then_some(doubt), ..Self::usual("the runtime") }
        });
        runtime.set_folders(options.cni_conf_dir.clone(), options.cni_bin_dir.clone());
        runtime
    }

    fn usual(name: &'static str) -> Self {
        let (conf_dir, bin_dirs) = (USUAL_CONF_DIR.into(), vec![USUAL_BIN_DIR.into()]);
        Self {
            name,
            conf_dir,
            bin_dirs,
            runs_loopback: name == "containerd",
            skips_invalid: name == "CRI-O",
            doubt: None,
        }
    }

    fn set_folders(&mut self, conf_dir: Option<PathBuf>, bin_dirs: Vec<PathBuf>) {
        if let Some(folder) = conf_dir {
            self.conf_dir = folder;
        }
        if !bin_dirs.is_empty() {
            self.bin_dirs = bin_dirs;
        }
    }

    /// `None` for one that serves no kubelet, such as Docker's.
    fn containerd(files: &Files, process: &Process) -> Result<Option<Self>, String> {
        let named = process.values_of(&["config", "c"]).pop();
        let main = named.or_else(|| CONTAINERD_CONFIGS.into_iter().find(|it| files.locate(Path::new(it)).exists()));
        let (mut runtime, mut paths) = (Self::usual("containerd"), Vec::from_iter(main.map(PathBuf::from)));
        for index in 0..MOST_FILES {
            let Some(path) = paths.get(index).cloned() else { break };
            let config = read_toml(files, &path)?;
            if texts(&config["disabled_plugins"]).any(|plugin| CRI_PLUGINS.contains(&plugin)) {
                return Ok(None);
            }
            runtime.apply_containerd(&config);
            paths.extend(
                texts(&config["imports"]).flat_map(|pattern| matching(files, &path.with_file_name("").join(pattern))),
            );
        }
        Ok(Some(runtime))
    }

    fn apply_containerd(&mut self, config: &Value) {
        for cni in CRI_PLUGINS.map(|plugin| &config["plugins"][plugin]["cni"]) {
            self.set_folders(folders(&cni["conf_dir"]).pop(), folders(&cni["bin_dir"]));
            self.set_folders(None, folders(&cni["bin_dirs"]));
            self.runs_loopback = cni["use_internal_loopback"].as_bool().map_or(self.runs_loopback, |own| !own);
        }
    }

    fn crio(files: &Files, process: &Process) -> Result<Self, String> {
        let flag = |names: &[&str], default: &str| PathBuf::from(process.values_of(names).pop().unwrap_or(default));
        let drop_ins = matching(files, &flag(&["config-dir", "d"], "/etc/crio/crio.conf.d").join("*"));
        let mut runtime = Self::usual("CRI-O");
        for path in [flag(&["config", "c"], "/etc/crio/crio.conf")].iter().chain(&drop_ins) {
            let network = &read_toml(files, path)?["crio"]["network"];
            runtime.set_folders(folders(&network["network_dir"]).pop(), folders(&network["plugin_dirs"]));
        }
        let given = |name| process.values_of(&[name]).into_iter().map(PathBuf::from).collect::<Vec<_>>();
        runtime.set_folders(given("cni-config-dir").pop(), given("cni-plugin-dir"));
        Ok(runtime)
    }
}

/// A file that is missing sets nothing.
fn read_toml(files: &Files, path: &Path) -> Result<Value, String> {
    match files.text(path) {
        // The parser's message quotes the file, which may hold a registry's password.
        Ok(text) => toml::from_str(&text).map_err(|_| format!("the runtime's config {path:?} is not valid TOML")),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Value::Null),
        Err(error) => Err(format!("the runtime's config {path:?} cannot be read ({error})")),
    }
}

/// The files that a path names, which may have one `*` in its last part.
fn matching(files: &Files, pattern: &Path) -> Vec<PathBuf> {
    let Some((start, end)) = pattern.file_name().and_then(|name| name.to_str()?.split_once('*')) else {
        return vec![pattern.to_owned()];
    };
    let names = files.names_in(&pattern.with_file_name("")).unwrap_or_default();
    let fitting = names.iter().filter(|name| name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)));
    fitting.map(|name| pattern.with_file_name(name)).filter(|path| files.locate(path).is_file()).collect()
}

/// A string, or those of a list.
fn texts(value: &Value) -> impl Iterator<Item = &str> {
    let all = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    all.iter().filter_map(Value::as_str).filter(|text| !text.is_empty())
}

fn folders(value: &Value) -> Vec<PathBuf> {
    texts(value).map(PathBuf::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find(command_lines: &[&str], configs: &[(&str, &str)]) -> Runtime {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in configs.iter().map(|(path, text)| (root.path().join(path), text)) {
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let process = |line: &&str| {
            let arguments: Vec<String> = line.split(' ').map(String::from).collect();
            Process { name: arguments[0].clone(), arguments }
        };
        let options = Options {
            cni_conf_dir: None,
            cni_bin_dir: vec![],
            root: "/".into(),
            kubelet_name: None,
            installed_in: vec![],
        };
        Runtime::find(&Files::under(root.path()).unwrap(), &Vec::from_iter(command_lines.iter().map(process)), &options)
    }

    #[test]
    fn containerds_imports_win_and_dockers_containerd_is_passed_over() {
        let main = "imports = ['conf.d/*.toml', 'config.toml.none']\r\n[plugins.'io.containerd.grpc.v1.cri'.cni]\r\nconf_dir = '/c'\r\nbin_dir = '/old'";
        let import = "[plugins.'io.containerd.cri.v1.runtime'.cni]\nbin_dir = ''\nbin_dirs = ['/a', '/b']\nuse_internal_loopback = true";
        let configs = [
            ("docker.toml", "disabled_plugins = ['cri']"),
            ("etc/containerd/config.toml", main),
            ("etc/containerd/conf.d/cni.toml", import),
        ];
        let (conf_dir, bin_dirs) = ("/c".into(), vec!["/a".into(), "/b".into()]);
        let expected = Runtime { conf_dir, bin_dirs, runs_loopback: false, ..Runtime::usual("containerd") };
        assert_eq!(find(&["containerd --config=/docker.toml", "containerd"], &configs), expected);
    }

    #[test]
    fn crios_flags_beat_its_drop_ins() {
        let configs = [("etc/crio/crio.conf.d/10-cni", "[crio.network]\nnetwork_dir = '/c'\nplugin_dirs = ['/a']")];
        let expected = Runtime { conf_dir: "/c".into(), bin_dirs: vec!["/b".into()], ..Runtime::usual("CRI-O") };
        assert_eq!(find(&["crio --cni-plugin-dir /b"], &configs), expected);
    }

    #[test]
    fn a_config_that_cannot_be_read_leaves_a_doubt_and_is_not_quoted() {
        let doubt = find(&["containerd -c /x.toml"], &[("x.toml", "password = secret")]).doubt.unwrap();
        assert!(doubt.contains("/x.toml") && !doubt.contains("secret"), "{doubt}");
    }
}
