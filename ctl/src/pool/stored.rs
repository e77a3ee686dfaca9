//! The pools as they are stored, faulty ones included.

use std::fmt::{self, Display};

use ipnetwork::IpNetwork;
use serde::Serialize;
use serde_json::{Value, json};
use tortie_datastore::model;
use tortie_datastore::{Detail, Key, Revision, Scope, Store};
use tortie_ipam::{Encapsulation, Pool, parse_cidr};

use crate::error::{Error, Result};
use crate::output::{Table, Tone};

#[derive(Clone)]
pub struct StoredPool {
    pub name: String,
    pub revision: Revision,
    /// `None` if it is no pool at all.
    pub value: Option<model::Pool>,
}

impl StoredPool {
    pub async fn all(store: &Store) -> Result<Vec<Self>> {
        let entries = store.list(Scope::Pools, Detail::Values).await?;
        let pools = entries.into_iter().filter_map(|entry| {
            let value = entry.parse().ok().map(|stored| stored.value);
            let Key::Pool(name) = entry.key else { return None };
            Some(Self { name, revision: entry.revision, value })
        });
        Ok(pools.collect())
    }

    /// By name or by CIDR.
    pub fn find<'a>(pools: &'a [Self], wanted: &str) -> Result<&'a Self> {
        let by_cidr: Vec<_> =
            pools.iter().filter(|pool| pool.cidr().is_some_and(|it| parse_cidr(wanted) == Some(it))).collect();
        let names = || pools.iter().map(|pool| pool.name.as_str()).collect::<Vec<_>>();
        match (pools.iter().find(|pool| pool.name == wanted), by_cidr.as_slice()) {
            (Some(pool), _) | (None, &[pool]) => Ok(pool),
            (None, []) => Err(Error::Input(format!("there is no pool {wanted:?}; the pools are {:?}", names()))),
            (None, _) => Err(Error::Input(format!("several pools have the CIDR {wanted}; name one of {:?}", names()))),
        }
    }

    pub fn cidr(&self) -> Option<IpNetwork> {
        parse_cidr(&self.value.as_ref()?.spec.cidr)
    }

    pub fn readable(&self) -> Result<model::Pool> {
        let advice = "replace it with pool apply, or delete it";
        self.value.clone().ok_or_else(|| Error::Refused(format!("the pool {:?} is corrupt; {advice}", self.name)))
    }

    fn checked(&self) -> Result<Pool, String> {
        Pool::from_model(&self.name, self.value.as_ref().ok_or("it is not an IPPool in JSON")?)
    }
}

/// For scripts, an IPPoolList that `pool apply` reads.
pub struct Listing(pub Vec<StoredPool>);

impl Serialize for Listing {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let item = |pool: &StoredPool| {
            let mut metadata = json!({"name": pool.name});
            if let Some(value) = pool.value.as_ref().filter(|value| !value.metadata.labels.is_empty()) {
                metadata["labels"] = json!(value.metadata.labels);
            }
            let spec = pool.value.as_ref().map(|value| &value.spec);
            json!({"apiVersion": "projectcalico.org/v3", "kind": "IPPool", "metadata": metadata, "spec": spec})
        };
        let items: Vec<Value> = self.0.iter().map(item).collect();
        json!({"apiVersion": "projectcalico.org/v3", "kind": "IPPoolList", "items": items}).serialize(serializer)
    }
}

impl Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::new(&["NAME", "CIDR", "BLOCK", "TUNNEL", "NAT", "STATE", "SELECTS"]);
        for stored in &self.0 {
            let spec = stored.value.as_ref().map(|value| value.spec.clone()).unwrap_or_default();
            match stored.checked() {
                Ok(pool) => {
                    let (block, nat) = (format!("/{}", pool.block_size), if pool.nat_outgoing { "yes" } else { "no" });
                    table.row(&[
                        &pool.name,
                        &pool.cidr,
                        &block,
                        &tunnel(&pool),
                        &nat,
                        &state(&pool, &spec),
                        &selects(&spec),
                    ]);
                }
                Err(why) => table.row(&[&stored.name, &spec.cidr, &"", &"", &"", &Tone::Bad.paint("corrupt"), &why]),
            }
        }
        table.fmt(f)
    }
}

fn tunnel(pool: &Pool) -> &'static str {
    match (pool.vxlan, pool.ipip) {
        (Encapsulation::Always, _) => "vxlan",
        (Encapsulation::CrossSubnet, _) => "vxlan-cross-subnet",
        (_, Encapsulation::Always) => "ipip",
        (_, Encapsulation::CrossSubnet) => "ipip-cross-subnet",
        _ => "none",
    }
}

fn state(pool: &Pool, spec: &model::PoolSpec) -> String {
    match pool.refusal() {
        Some(_) if spec.disabled => Tone::Warning.paint("disabled"),
        Some(_) => Tone::Warning.paint("not-for-pods"),
        None if spec.assignment_mode.as_ref().is_some_and(|mode| mode.eq_ignore_ascii_case("manual")) => {
            "manual".into()
        }
        None => Tone::Good.paint("enabled"),
    }
}

fn selects(spec: &model::PoolSpec) -> String {
    let selectors = [("nodes", &spec.node_selector), ("namespaces", &spec.namespace_selector)];
    let narrowing = selectors.iter().filter_map(|(what, selector)| {
        selector.as_deref().filter(|text| !matches!(text.trim(), "" | "all()")).map(|text| format!("{what}: {text}"))
    });
    narrowing.collect::<Vec<_>>().join("; ")
}
