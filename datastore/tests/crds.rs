//! `deploy/crds.yaml` is generated. Rewrite it with `UPDATE_CRDS=1 cargo test -p tortie-datastore --test crds`.

use serde_json::Value;
use tortie_datastore::kubernetes::crds;

const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/crds.yaml");
const HEADER: &str = "\
# Generated: UPDATE_CRDS=1 cargo test -p tortie-datastore --test crds
# Skip this file on a cluster that has Calico's CRDs. Deleting a CRD erases every object of its kind.
";

#[test]
fn the_shipped_crds_are_those_that_the_types_give() {
    if std::env::var_os("UPDATE_CRDS").is_some() {
        let documents = crds().into_iter().map(|crd| format!("---\n{}", serde_saphyr::to_string(&crd).unwrap()));
        std::fs::write(FILE, HEADER.to_owned() + &documents.collect::<String>()).unwrap();
    }
    let shipped: Vec<Value> = serde_saphyr::from_multiple(&std::fs::read_to_string(FILE).unwrap()).unwrap();
    assert!(shipped == crds(), "deploy/crds.yaml is stale; run this test with UPDATE_CRDS=1");
}
