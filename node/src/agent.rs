//! What the agent's tasks share, and the list of them. All run on one thread.

use std::convert::Infallible;
use std::pin::Pin;
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use tortie_attachments::Datastore;
use tortie_bookkeeping::Ledger;
use tortie_connect::DatastoreType;
use tortie_datastore::etcd::EtcdBackend;
use tortie_datastore::kubernetes::Api;
use tortie_datastore::{EtcdSettings, Store};

use crate::cluster::{Cluster, Destination};
use crate::error::Error;
use crate::firewall::Firewall;
use crate::observe::{Events, Health, Metrics};
use crate::pods::Pods;
use crate::policy::Policy;
use crate::reserve::Reserve;
use crate::routing::Routing;
use crate::settings::Settings;
use crate::{chores, cluster, firewall, host, observe, pods, policy, reserve, routing, startup};

/// Bounds each request to the datastore or the API server.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Agent {
    pub settings: Settings,
    /// This node's name.
    pub name: String,
    pub store: Store,
    /// What the settings named, even if a migration has led elsewhere.
    pub configured_etcd: Option<EtcdSettings>,
    /// Absent on etcd with no Kubernetes.
    pub api: Option<Api>,
    /// The same two, for the bookkeeping that the plugin shares.
    pub ledger: Ledger,
    pub cluster: Cluster,
    pub routing: Routing,
    pub pods: Pods,
    pub reserve: Reserve,
    pub firewall: Firewall,
    pub policy: Policy,
    pub health: Health,
    pub metrics: Metrics,
    pub events: Events,
}

/// A task ends only with an error that waiting cannot mend, and the agent ends with it.
type Task<'a> = Pin<Box<dyn Future<Output = Result<Infallible, Error>> + 'a>>;

impl Agent {
    /// Checks the settings. It dials nothing, so that the agent starts while the datastore is down.
    pub fn new(mut settings: Settings, destination: Option<Destination>) -> Result<Self, Error> {
        let api = settings.connection.api(REQUEST_TIMEOUT)?;
        let configured_etcd = settings.connection.etcd().ok();
        if let Some(destination) = &destination {
            settings.redirect(destination);
        }
        let store = match destination.and_then(|destination| destination.etcd) {
            Some(etcd) => Store::new(EtcdBackend::new(&etcd, REQUEST_TIMEOUT)?),
            None => settings.connection.store(api.as_ref(), REQUEST_TIMEOUT)?,
        };
        let (metrics, datastore) = (Metrics::default(), identity(&settings, api.as_ref()));
        Ok(Self {
            name: host::node_name(&settings)?,
            cluster: Cluster::default(),
            routing: Routing::default(),
            pods: Pods::new(&settings, datastore.clone(), &metrics)?,
            reserve: Reserve::new(&settings.reserve, &metrics),
            // An agent that froze during its turn at the lock file would hold up every ADD.
            ledger: Ledger { datastore: Some((datastore, store.clone())), api: api.clone().map(Ok), lock_file: None },
            firewall: Firewall::new(&settings, &metrics)?,
            policy: Policy::new(&settings, api.is_some(), &metrics)?,
            health: Health::default(),
            events: Events::default(),
            settings,
            store,
            configured_etcd,
            api,
            metrics,
        })
    }

    pub async fn run(&self) -> Error {
        let tasks: [Task<'_>; 10] = [
            Box::pin(observe::serve(self)),
            Box::pin(observe::post_events(self)),
            Box::pin(cluster::follow(self)),
            Box::pin(startup::run(self)),
            Box::pin(routing::run(self)),
            Box::pin(pods::run(self)),
            Box::pin(async { Ok(reserve::run(self).await) }),
            Box::pin(firewall::run(self)),
            Box::pin(policy::run(self)),
            Box::pin(chores::run(self)),
        ];
        // Unlike a join, this polls only the task that was woken.
        let mut tasks = FuturesUnordered::from_iter(tasks);
        let Err(error) = tasks.select_next_some().await;
        error
    }
}

fn identity(settings: &Settings, api: Option<&Api>) -> Datastore {
    let connection = &settings.connection;
    match (connection.datastore(), api) {
        (DatastoreType::Kubernetes, Some(api)) => Datastore::kubernetes(api.server()),
        _ => {
            let lists = connection.etcd_endpoints.iter().chain(&connection.etcd_discovery_srv);
            Datastore::etcd(&lists.flat_map(|list| list.split(',')).map(str::to_owned).collect::<Vec<String>>())
        }
    }
}
