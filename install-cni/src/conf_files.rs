//! What goes into the config folder, and what leaves it.

use std::collections::BTreeSet;

use crate::config::{Brand, ConfigError, Network, is_config_name};
use crate::error::Error;
use crate::etcd_tls::EtcdTls;
use crate::folder::{Claim, Content, Digests, Folder, Occupant, Transaction};
use crate::report::Warnings;
use crate::settings::variable;

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

pub struct ConfFiles<'a> {
    pub change: Transaction<'a>,
    brand: Brand,
    /// Everything else that we once installed here is out of date.
    wanted: BTreeSet<String>,
}

impl<'a> ConfFiles<'a> {
    pub fn new(folder: &'a Folder, brand: Brand) -> Self {
        Self { change: Transaction::new(folder), brand, wanted: [brand.kubeconfig()].into() }
    }

    pub fn stage_kubeconfig(&mut self, text: String, digests: &mut Digests) -> Result<(), Error> {
        self.put(self.brand.kubeconfig(), &Content::secret(text), Claim::Name, digests)
    }

    pub fn stage_tls(&mut self, tls: &EtcdTls, digests: &mut Digests) -> Result<(), Error> {
        for (name, bytes) in tls.files() {
            self.put(self.brand.tls_file(name), &Content::secret(bytes), Claim::Name, digests)?;
        }
        Ok(())
    }

    /// Stages the config after the credentials, and the removal of old files after the config. Returns the config
    /// as the runtime will see it.
    pub fn stage_config(
        &mut self,
        name: &str,
        template: &Network,
        mode: u32,
        digests: &mut Digests,
        warnings: &mut Warnings,
    ) -> Result<Network, Error> {
        let folder = self.change.folder();
        let superseded = self.superseded(name, digests)?;
        for old in superseded.iter().filter(|old| !folder.claims(old)) {
            let path = folder.path().join(old);
            warnings.warn(format_args!("{name} takes the place of {}, which uninstall restores", path.display()));
        }
        self.change.watch(name);
        let installed = folder.network(name);
        let mut network = template.clone();
        if let Some(last) = installed.clone().or_else(|| superseded.iter().find_map(|name| folder.network(name))) {
            network.keep_chained(&last, folder.template_chain());
            // Without /proc there is no telling that the node has rebooted, and portmap stays.
            network.keep_portmap(&last, std::fs::read_to_string(BOOT_ID).unwrap_or_default().trim());
        }
        // A mesh rewrites the file in its own layout, and would do so again each time we did.
        let text = installed.filter(|installed| *installed == network).as_ref().unwrap_or(&network).text();
        self.put(name.to_owned(), &Content::Bytes { bytes: text.into(), mode }, Claim::Config, digests)?;
        self.change.set_template_chain(template.chain());
        superseded.iter().try_for_each(|name| self.change.remove(name, digests))?;
        for (name, _) in folder.recorded().filter(|(name, _)| !self.wanted.contains(*name)) {
            match folder.occupant(name, digests)? {
                _ if superseded.contains(name) => {}
                Occupant::Foreign(_) => self.change.disown(name),
                _ => self.change.remove(name, digests)?,
            }
        }
        Ok(network)
    }

    /// Our configs under other names, and the one of Calico's that its installer would remove.
    fn superseded(&self, name: &str, digests: &mut Digests) -> Result<BTreeSet<String>, Error> {
        let folder = self.change.folder();
        let mut names = BTreeSet::new();
        for (old, _) in folder.recorded().filter(|(_, claim)| *claim == Claim::Config) {
            if matches!(folder.occupant(old, digests)?, Occupant::Ours(_)) {
                names.insert(old.to_owned());
            }
        }
        let old = variable("CNI_OLD_CONF_NAME").unwrap_or_else(|| "10-calico.conflist".to_owned());
        if old.contains('/') {
            return Err(ConfigError::BadName { variable: "CNI_OLD_CONF_NAME", name: old }.into());
        }
        if self.brand == Brand::Calico && folder.network(&old).is_some_and(|it| it.brand() == Some(Brand::Calico)) {
            names.insert(old);
        }
        names.remove(name);
        Ok(names)
    }

    fn put(&mut self, name: String, content: &Content, claim: Claim, digests: &mut Digests) -> Result<(), Error> {
        let folder = self.change.folder();
        // Calico's installer writes in place, so a file of its own may be cut short.
        let is_calicos = || match folder.network(&name) {
            Some(network) => network.brand() == Some(Brand::Calico),
            None => name.contains("calico") || name.contains("canal"),
        };
        match folder.occupant(&name, digests)? {
            Occupant::Foreign(found) if self.brand != Brand::Calico || !is_calicos() => {
                if found.digest != digests.of_content(content)?.digest {
                    return Err(Error::NotOurs(folder.path().join(name)));
                }
            }
            _ => self.change.put(&name, content, claim, digests)?,
        }
        self.wanted.insert(name);
        Ok(())
    }
}

/// Runtimes use the first config in byte order.
pub fn warn_of_earlier_configs(folder: &Folder, ours: &str, warnings: &mut Warnings) -> Result<(), Error> {
    for name in folder.names()?.iter().filter(|name| is_config_name(name) && name.as_str() < ours) {
        warnings.warn(format_args!(
            "{} sorts ahead of {ours}, so the runtime will use it instead; remove it, or set CNI_CONF_NAME to a name \
             that sorts first",
            folder.path().join(name).display()
        ));
    }
    Ok(())
}
