//! Our writes against the schemas of Calico's own CRDs.
//!
//! A server silently drops a field that its schema lacks. So they are made where every field is kept, and then offered
//! to Calico's CRDs under strict validation.

use serde_json::json;

use crate::cluster::Cluster;
use crate::cluster::Plugin::Tortie;
use crate::peer;
use crate::recorded::is_written_for_pods;
use crate::server::{Server, Store};
use crate::stored::is_block;

#[test]
fn our_writes_pass_calicos_v1_schemas() {
    assert_our_writes_pass(Store::OurV1, Store::CalicoV1);
}

#[test]
fn our_writes_pass_calicos_v3_schemas() {
    assert_our_writes_pass(Store::BareV3, Store::CalicoV3);
}

fn assert_our_writes_pass(lenient: Store, strict: Store) {
    if !peer::has_source() {
        return;
    }
    let cluster = Cluster::new(lenient);
    let calicos = cluster.load_recorded(|key| !is_written_for_pods(key));
    cluster.play(Tortie);
    // These leave pools of our making, and empty blocks.
    let ranges = json!({"ipam": {"ranges": [[{"subnet": "10.50.0.0/24"}], [{"subnet": "fd00:50::/120"}]]}});
    let pod = cluster.pod(&cluster.b, "brief");
    for verb in ["ADD", "DEL"] {
        cluster.call(Tortie, &cluster.b, verb, ranges.clone()).pod(&pod).run().ok();
    }
    let mut ours = cluster.dump();
    ours.retain(|key, _| !calicos.contains_key(key));

    let server = Server::take(strict);
    let mut kinds = Vec::new();
    for (key, mut object) in ours {
        let plural = key.split_once('/').unwrap().0;
        let path = format!("{}?dryRun=All&fieldValidation=Strict", strict.collection(plural));
        server.must("POST", &path, &object);
        if is_block(&key) {
            object["spec"]["novelty"] = json!(1);
            assert_eq!(server.request("POST", &path, &object).0, 400, "validation is not strict");
        }
        kinds.push(plural.to_owned());
    }
    kinds.dedup();
    assert_eq!(kinds, ["blockaffinities", "ipamblocks", "ipamhandles", "ippools"]);
}
