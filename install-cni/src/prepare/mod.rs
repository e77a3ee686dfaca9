//! Creates what the plugin needs in the datastore, before a config can turn the node Ready. Every node does so at once.

mod pools;

use std::time::Duration;

pub use pools::Pools;
use tortie_datastore::etcd::EtcdBackend;
use tortie_datastore::kubernetes::{KubernetesBackend, crds, create_missing_crds};
use tortie_datastore::{EtcdSettings, Secret, Store};

use crate::cluster::Api;
use crate::error::Error;
use crate::etcd_tls::EtcdTls;
use crate::report;
use crate::settings::{clean, variable};

const PATIENCE: Duration = Duration::from_secs(10);

/// With no `pools`, etcd's settings are only checked.
pub async fn datastore(api: &Api, pools: Option<&Pools>, tls: &EtcdTls) -> Result<(), Error> {
    let store = match variable("DATASTORE_TYPE").as_deref().unwrap_or("kubernetes") {
        "kubernetes" => {
            let client = api.client()?;
            let created = |name: &str| report::line(format_args!("created the CRD {name}"));
            let group = create_missing_crds(&client, crds(), created).await?;
            Store::new(KubernetesBackend::new(client, Some(group)))
        }
        "etcdv3" => Store::new(EtcdBackend::new(&etcd_settings(tls)?, PATIENCE)?),
        other => {
            return Err(Error::BadValue {
                name: "DATASTORE_TYPE",
                value: other.into(),
                expected: "kubernetes or etcdv3",
            });
        }
    };
    match pools {
        Some(pools) => pools.create_missing(&store).await,
        None => Ok(()),
    }
}

fn etcd_settings(tls: &EtcdTls) -> Result<EtcdSettings, Error> {
    let mut settings = EtcdSettings::default();
    let endpoints = variable("ETCD_ENDPOINTS").unwrap_or_default();
    settings.endpoints = endpoints.split(',').map(clean).filter(|it| !it.is_empty()).map(str::to_owned).collect();
    settings.discovery_srv = variable("ETCD_DISCOVERY_SRV");
    // The plain manifest ships with a name under .invalid, which is reserved for placeholders.
    if settings.discovery_srv.is_none() && settings.endpoints.iter().all(|it| it.contains(".invalid:")) {
        return Err(Error::NoEtcdEndpoints);
    }
    settings.ca_file = tls.source("etcd-ca");
    settings.cert_file = tls.source("etcd-cert");
    settings.key_file = tls.source("etcd-key");
    settings.user = variable("ETCD_USERNAME").zip(variable("ETCD_PASSWORD").map(Secret::new));
    Ok(settings)
}
