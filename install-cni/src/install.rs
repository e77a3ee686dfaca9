//! One pass: stage every file, check the result, and only then let the runtime see it.

use std::time::{Duration, Instant};

use ipnetwork::IpNetwork;

use crate::binaries::Binaries;
use crate::cluster::{self, Api, Credentials, Pod};
use crate::conf_files::{ConfFiles, warn_of_earlier_configs};
use crate::config::{Brand, Facts, Network, Template};
use crate::error::Error;
use crate::etcd_tls::EtcdTls;
use crate::flannel;
use crate::folder::{Digests, Transaction};
use crate::host::Host;
use crate::prepare::{self, Pools};
use crate::report::Warnings;
use crate::settings::{Settings, variable};

/// How long another installer, started with us, gets to bring a plugin or a file that the template needs.
const PLUGIN_PATIENCE: Duration = Duration::from_secs(5);

pub struct Installer<'a> {
    settings: &'a Settings,
    api: Option<Api>,
    credentials: Credentials<'a>,
    tls: EtcdTls,
    node_name: String,
    pools: Option<Pools>,
    /// Set by the first pass that succeeds.
    installed: Option<Brand>,
    digests: Digests,
    warnings: Warnings,
}

impl<'a> Installer<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        Self {
            settings,
            api: None,
            credentials: Credentials::new(settings),
            tls: EtcdTls::default(),
            node_name: String::new(),
            pools: None,
            installed: None,
            digests: Digests::default(),
            warnings: Warnings::default(),
        }
    }

    pub fn token_problem(&self) -> Option<String> {
        self.credentials.stall.clone()
    }

    pub async fn install(&mut self) -> Result<(), Error> {
        let template = Template::load()?;
        self.brand_of(&template)?;
        self.read_service_account()?;
        self.read_tls()?;
        self.node_name = cluster::node_name(self.api.as_ref(), &mut self.warnings).await?;
        if self.settings.prepare_datastore {
            let api =
                self.api.as_ref().ok_or_else(|| Error::NotInPod(self.settings.service_account_dir.join("token")))?;
            let pools = self.pools.insert(Pools::find(Some(api)).await?);
            prepare::datastore(api, self.settings.create_pools.then_some(pools), &self.tls).await?;
        }
        let started = Instant::now();
        loop {
            match self.pass(&template).await {
                Err(Error::PluginMissing { .. } | Error::NoFlannelMtu(_) | Error::ChangedMeanwhile(_))
                    if started.elapsed() < PLUGIN_PATIENCE => {}
                outcome => return outcome,
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    /// A later pass. Whatever else is wrong, the credentials of the working install are still renewed.
    pub async fn refresh(&mut self) -> Result<(), Error> {
        self.warnings.start_pass();
        self.read_service_account()?;
        let tls_outcome = self.read_tls();
        let outcome = async { self.pass(&Template::load()?).await }.await;
        if let Some(brand) = self.installed.filter(|_| outcome.is_err()) {
            let host = Host::lock(self.settings).await?;
            let mut files = ConfFiles::new(&host.conf, brand);
            self.stage_credentials(&mut files, brand).await?;
            files.change.prepare()?.commit()?;
        }
        outcome.and(tls_outcome)
    }

    fn read_service_account(&mut self) -> Result<(), Error> {
        self.api = Pod::read(&self.settings.service_account_dir)?.map(|pod| Api::new(pod, self.api.take()));
        Ok(())
    }

    fn read_tls(&mut self) -> Result<(), Error> {
        let tls = EtcdTls::read(&self.settings.tls_dir)?;
        // The kubelet empties an optional Secret's folder when the Secret is deleted, if only to be made again.
        if tls.is_empty() && !self.tls.is_empty() {
            return Err(Error::TlsVanished(self.settings.tls_dir.clone()));
        }
        self.tls = tls;
        Ok(())
    }

    async fn pass(&mut self, template: &Template) -> Result<(), Error> {
        let brand = self.brand_of(template)?;
        if self.pools.is_none() && (template.uses("ASSIGN_IPV4") || template.uses("ASSIGN_IPV6")) {
            self.pools = Some(Pools::find(self.api.as_ref()).await?);
        }
        let binaries = Binaries::new(self.settings)?;
        let mut host = Host::lock(self.settings).await?;
        host.yield_to_calico()?;
        // A sidecar that has restarted remembers no Secret.
        if self.settings.sleep && self.tls.is_empty() && host.has_tls_files() {
            return Err(Error::TlsVanished(self.settings.tls_dir.clone()));
        }

        let mut files = ConfFiles::new(&host.conf, brand);
        let token = self.stage_credentials(&mut files, brand).await?;
        let rendered = self.render(template, brand, &token)?;
        let name = rendered.file_name(variable("CNI_CONF_NAME"))?;
        let network =
            files.stage_config(&name, &rendered, self.settings.conf_mode, &mut self.digests, &mut self.warnings)?;

        let mut prepared = Vec::new();
        for folder in &host.bins {
            let mut change = Transaction::new(folder);
            binaries.stage(&mut change, brand, &mut self.digests)?;
            binaries.check_present(&change, &rendered, &network, &mut self.warnings)?;
            if self.installed.is_none() || change.changes_files() || files.change.changes_files() {
                binaries.check_working(&change, &network, &mut self.warnings).await?;
            }
            prepared.push(change.prepare()?);
        }
        prepared.push(files.change.prepare()?);
        prepared.into_iter().try_for_each(|change| change.commit())?;
        self.installed = Some(brand);
        warn_of_earlier_configs(&host.conf, &name, &mut self.warnings)
    }

    /// Returns the plugin's token: empty outside a pod.
    async fn stage_credentials(&mut self, files: &mut ConfFiles<'_>, brand: Brand) -> Result<String, Error> {
        files.stage_tls(&self.tls, &mut self.digests)?;
        let Some(api) = &mut self.api else { return Ok(String::new()) };
        let token = self.credentials.token(api, brand, &mut self.warnings).await?;
        files.stage_kubeconfig(api.pod().server.kubeconfig(&token), &mut self.digests)?;
        Ok(token.expose().to_owned())
    }

    /// Some values depend on the brand, so the template is first rendered without them.
    fn brand_of(&self, template: &Template) -> Result<Brand, Error> {
        let draft = Network::parse(&template.render(&Facts::default().values(Brand::Tortie))?)?;
        Ok(draft.brand().unwrap_or(Brand::Tortie))
    }

    fn render(&mut self, template: &Template, brand: Brand, token: &str) -> Result<Network, Error> {
        let has_pool =
            |family: fn(&IpNetwork) -> bool| self.pools.as_ref().is_some_and(|it| it.cidrs.iter().any(family));
        let facts = Facts {
            net_dir: &self.settings.net_dir,
            node_name: &self.node_name,
            token,
            tls_files: self.tls.files().map(|(name, _)| name).collect(),
            has_ipv4_pool: has_pool(IpNetwork::is_ipv4),
            has_ipv6_pool: has_pool(IpNetwork::is_ipv6),
            flannel_mtu: if template.uses("FLANNEL_MTU") {
                flannel::mtu(&self.settings.flannel_subnet_file)?
            } else {
                0
            },
        };
        let values = facts.values(brand);
        for word in template.unknown(&values) {
            self.warnings
                .warn(format_args!("{word} in the config template is not a placeholder, so it stays as it is"));
        }
        if self.api.is_none() && (template.uses("KUBECONFIG_FILEPATH") || template.uses("KUBECONFIG_FILENAME")) {
            let dir = self.settings.service_account_dir.display();
            self.warnings.warn(format_args!("{dir} holds no token, so the config's kubeconfig is not written"));
        }
        let mut network = Network::parse(&template.render(&values)?)?;
        if network.brand().is_none() {
            self.warnings.warn("the config template names neither tortie nor calico");
        }
        network.name_node(&self.node_name);
        Ok(network)
    }
}
