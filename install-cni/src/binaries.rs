//! Which binaries go into a folder, and whether the runtime will then have all that the config needs.

use std::path::{Path, PathBuf};

use crate::config::{Brand, Network, is_our_plugin};
use crate::error::{Error, FileContext};
use crate::folder::{Claim, Content, Digests, Occupant, Transaction, exists};
use crate::probe::{self, Failure};
use crate::report::Warnings;
use crate::settings::Settings;

const PLUGIN: &str = "tortie";
const REFERENCE_PLUGINS: [&str; 5] = ["bandwidth", "host-local", "loopback", "portmap", "tuning"];

pub struct Binaries<'a> {
    settings: &'a Settings,
    source_dir: PathBuf,
}

impl<'a> Binaries<'a> {
    pub fn new(settings: &'a Settings) -> Result<Self, Error> {
        let source_dir = match &settings.source_dir {
            Some(dir) => dir.clone(),
            None => std::env::current_exe().doing("find", Path::new("/proc/self/exe"))?.with_file_name(""),
        };
        let plugin = source_dir.join(PLUGIN);
        if plugin.is_file() { Ok(Self { settings, source_dir }) } else { Err(Error::NoSource(plugin)) }
    }

    pub fn stage(&self, change: &mut Transaction, brand: Brand, digests: &mut Digests) -> Result<(), Error> {
        let reference = REFERENCE_PLUGINS.into_iter().filter(|name| self.source_dir.join(name).is_file());
        let calico = Brand::Calico.plugins().into_iter().filter(|_| brand == Brand::Calico);
        for name in reference.chain(Brand::Tortie.plugins()).chain(calico).filter(|name| !self.settings.skips(name)) {
            self.stage_one(change, name, digests)?;
        }
        Ok(())
    }

    fn stage_one(&self, change: &mut Transaction, name: &str, digests: &mut Digests) -> Result<(), Error> {
        // As links, the plugin's other names all change over in the one rename.
        let is_alias = is_our_plugin(name) && name != PLUGIN;
        if is_alias && change.preview(PLUGIN).is_none() {
            return Ok(());
        }
        let content = if is_alias { Content::Link(PLUGIN) } else { Content::Executable(self.source_dir.join(name)) };
        let is_tortie = Brand::Tortie.plugins().contains(&name);
        match change.folder().occupant(name, digests)? {
            Occupant::None if !is_our_plugin(name) && self.elsewhere(name).is_some() => return Ok(()),
            Occupant::None => {}
            _ if !self.settings.update_binaries => return Ok(()),
            Occupant::Ours(_) => {}
            Occupant::Foreign(_) if Brand::Calico.plugins().contains(&name) => {}
            Occupant::Foreign(found) if is_tortie && found.digest != digests.of_content(&content)?.digest => {
                return Err(Error::NotOurs(change.folder().path().join(name)));
            }
            Occupant::Foreign(_) => {
                change.disown(name);
                return Ok(());
            }
        }
        change.put(name, &content, if is_tortie { Claim::Name } else { Claim::Content }, digests)
    }

    fn elsewhere(&self, name: &str) -> Option<PathBuf> {
        self.settings.search_dirs().map(|dir| dir.join(name)).find(|path| exists(path))
    }

    /// A plugin that the template names must be there. One that is only chained or skipped is someone else's to bring.
    pub fn check_present(
        &self,
        change: &Transaction,
        template: &Network,
        network: &Network,
        warnings: &mut Warnings,
    ) -> Result<(), Error> {
        let dirs = std::iter::once(change.folder().path().to_owned()).chain(self.settings.search_dirs());
        let looked = dirs.map(|dir| dir.display().to_string()).collect::<Vec<_>>().join(" or ");
        let is_missing = |name: &str| change.preview(name).is_none() && self.elsewhere(name).is_none();
        for name in network.binaries().into_iter().filter(|name| is_missing(name)) {
            let missing = Error::PluginMissing { name: name.to_owned(), looked: looked.clone() };
            if template.binaries().contains(name) && (is_our_plugin(name) || !self.settings.skips(name)) {
                return Err(missing);
            }
            warnings.warn(missing);
        }
        if is_missing("loopback") {
            warnings.warn(format_args!("containerd needs the plugin \"loopback\", which is not in {looked}"));
        }
        Ok(())
    }

    /// Runs the binaries from the folder they will stay in, and has the plugin check the config.
    pub async fn check_working(
        &self,
        change: &Transaction<'_>,
        network: &Network,
        warnings: &mut Warnings,
    ) -> Result<(), Error> {
        let find = |name| change.preview(name).or_else(|| self.elsewhere(name));
        if let Some(plugin) = find(PLUGIN) {
            let does_not_run =
                |Failure { cause, .. }| Error::DoesNotRun { path: change.folder().path().join(PLUGIN), cause };
            probe::version(&plugin).await.map_err(does_not_run)?;
            if network.brand().is_some() {
                let verdict = probe::check_config(&plugin, &network.text()).await.map_err(does_not_run)?;
                verdict.map_err(Error::ConfigRefused)?.lines().for_each(|warning| warnings.warn(warning));
            }
        }
        for name in network.binaries().into_iter().filter(|name| !is_our_plugin(name)).chain(["loopback"]) {
            let Some(found) = find(name) else { continue };
            let path = found.with_file_name(name);
            let version = network.cni_version().filter(|_| name != "loopback");
            match (probe::supported_versions(&found, name).await, version) {
                (Ok(Some(supported)), Some(version)) if !supported.iter().any(|it| it == version) => {
                    return Err(Error::PluginTooOld { path, version: version.to_owned() });
                }
                // The host's own may be a link, or need libraries, that only the host has.
                (Err(Failure { cause, lacks_dependency }), _) => {
                    if change.is_ours(name) || !(lacks_dependency || found.is_symlink()) {
                        return Err(Error::DoesNotRun { path, cause });
                    }
                    warnings.warn(format_args!(
                        "cannot run {} from here: {cause}; check that it runs on the host",
                        path.display()
                    ));
                }
                _ => {}
            }
        }
        Ok(())
    }
}
