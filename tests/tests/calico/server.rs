//! An API server for each set of CRDs, lent to one test at a time.

use std::ops::Deref;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use serde_json::{Value, json};
use tortie_tests::{ApiServer, Lan, run, wait_until};

use crate::peer;

/// The kinds that a plugin or `calicoctl ipam` uses, but for the IPAM config, whose name depends on the group.
const KINDS: [(&str, &str); 7] = [
    ("IPPool", "ippools"),
    ("IPReservation", "ipreservations"),
    ("ClusterInformation", "clusterinformations"),
    ("IPAMBlock", "ipamblocks"),
    ("BlockAffinity", "blockaffinities"),
    ("IPAMHandle", "ipamhandles"),
    CONTROLLERS,
];
pub const CONTROLLERS: (&str, &str) = ("KubeControllersConfiguration", "kubecontrollersconfigurations");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Store {
    /// With an API server for the Pods.
    Etcd,
    /// `deploy/crds.yaml`.
    OurV1,
    /// The v3 group, with no schema.
    BareV3,
    CalicoV1,
    CalicoV3,
}

impl Store {
    pub fn needs_source(self) -> bool {
        matches!(self, Self::CalicoV1 | Self::CalicoV3)
    }

    pub fn is_v3(self) -> bool {
        matches!(self, Self::BareV3 | Self::CalicoV3)
    }

    pub fn api_version(self) -> &'static str {
        if self.is_v3() { "projectcalico.org/v3" } else { "crd.projectcalico.org/v1" }
    }

    pub fn collection(self, plural: &str) -> String {
        format!("/apis/{}/{plural}", self.api_version())
    }

    pub fn kinds(self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let config =
            if self.is_v3() { ("IPAMConfiguration", "ipamconfigurations") } else { ("IPAMConfig", "ipamconfigs") };
        KINDS.into_iter().chain([config])
    }
}

pub struct Server {
    pub lan: &'static Lan,
    api: &'static ApiServer,
    _turn: MutexGuard<'static, ()>,
}

impl Server {
    /// It holds nothing of an earlier test. A test that takes two must take them in the order of [`Store`].
    pub fn take(store: Store) -> Self {
        static SERVERS: [OnceLock<(Lan, ApiServer)>; 5] = [const { OnceLock::new() }; 5];
        static TURNS: [Mutex<()>; 5] = [const { Mutex::new(()) }; 5];
        let store = if store == Store::Etcd { Store::OurV1 } else { store };
        let turn = TURNS[store as usize].lock().unwrap_or_else(PoisonError::into_inner);
        let (lan, api) = SERVERS[store as usize].get_or_init(|| start(store));
        let core = ["/api/v1/namespaces/default/pods", "/api/v1/nodes"].map(String::from);
        for collection in store.kinds().map(|(_, plural)| store.collection(plural)).chain(core) {
            api.must("DELETE", &format!("{collection}?gracePeriodSeconds=0"), &Value::Null);
        }
        Self { lan, api, _turn: turn }
    }
}

impl Deref for Server {
    type Target = ApiServer;

    fn deref(&self) -> &ApiServer {
        self.api
    }
}

fn start(store: Store) -> (Lan, ApiServer) {
    let lan = Lan::new();
    let api = ApiServer::start(lan.hub());
    match store {
        Store::Etcd | Store::OurV1 => {
            create_bare_crd(&api, store, CONTROLLERS);
            api.install_crds();
        }
        Store::BareV3 => store.kinds().for_each(|kind| create_bare_crd(&api, store, kind)),
        Store::CalicoV1 => create_calicos_crds(&api, store, "libcalico-go/config/crd/crd.projectcalico.org"),
        Store::CalicoV3 => create_calicos_crds(&api, store, "api/config/crd/projectcalico.org"),
    }
    for (_, plural) in store.kinds() {
        wait_until("a CRD to be served", || api.request("GET", &store.collection(plural), &Value::Null).0 == 200);
    }
    wait_until("the group to be listed", || api.get("/apis").to_string().contains(store.api_version()));
    (lan, api)
}

fn create_bare_crd(api: &ApiServer, store: Store, (kind, plural): (&str, &str)) {
    let (group, version) = store.api_version().split_once('/').unwrap();
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let spec = json!({
        "group": group, "scope": "Cluster", "names": {"kind": kind, "plural": plural},
        "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
    });
    let crd = json!({"metadata": {"name": format!("{plural}.{group}")}, "spec": spec});
    api.apply("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &crd);
}

fn create_calicos_crds(api: &ApiServer, store: Store, stem: &str) {
    let stem = peer::source().unwrap().join(stem);
    let files = store.kinds().map(|(_, plural)| format!("--filename={}_{plural}.yaml", stem.display()));
    run(api.kubectl().args(["create", "--validate=false"]).args(files));
}
