//! Tortie beside real Calico, and beside objects that Calico wrote. `docs/calico.md` says how to run these.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a panic is how a test fails")]

/// Makes a test for each store of each function that takes a `Cluster`. They need Calico's binaries.
macro_rules! beside_calico {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            beside_calico!(@ $test, etcd, Etcd);
            beside_calico!(@ $test, our_v1_crds, OurV1);
            beside_calico!(@ $test, bare_v3_crds, BareV3);
            beside_calico!(@ $test, calicos_v1_crds, CalicoV1);
            beside_calico!(@ $test, calicos_v3_crds, CalicoV3);
        }
    )+};
    (@ $test:ident, $name:ident, $store:ident) => {
        #[test]
        fn $name() {
            if let Some(cluster) = crate::cluster::Cluster::with_calico(crate::server::Store::$store) {
                super::$test(&cluster);
            }
        }
    };
}

/// The same, for tests that need nothing of Calico's. The cluster is empty.
macro_rules! without_calico {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            without_calico!(@ $test, etcd, Etcd);
            without_calico!(@ $test, our_v1_crds, OurV1);
            without_calico!(@ $test, bare_v3_crds, BareV3);
        }
    )+};
    (@ $test:ident, $name:ident, $store:ident) => {
        #[test]
        fn $name() {
            super::$test(&crate::cluster::Cluster::new(crate::server::Store::$store));
        }
    };
}

mod allocation;
mod calicoctl;
mod cluster;
mod peer;
mod recorded;
mod recording;
mod server;
mod stored;
mod switching;
mod upgrade;
mod validation;
