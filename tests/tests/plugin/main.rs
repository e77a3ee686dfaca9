//! The plugin, seen from outside: as a runtime calls it, and as the kernel and the datastore are left.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a panic is how a test fails")]

/// Makes three tests of each function that takes a `Datastore`.
macro_rules! on_each_store {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            store_test!($test, local, Local);
            store_test!($test, etcd, Etcd);
            store_test!($test, kubernetes, Kubernetes);
        }
    )+};
}

/// The same, for the two stores that have a server and that nodes share.
macro_rules! on_shared_stores {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            store_test!($test, etcd, Etcd);
            store_test!($test, kubernetes, Kubernetes);
        }
    )+};
}

macro_rules! store_test {
    ($test:ident, $name:ident, $store:ident) => {
        #[test]
        fn $name() {
            super::$test(tortie_tests::Datastore::$store);
        }
    };
}

mod annotations;
mod as_ipam;
mod blocks;
mod calico;
mod chaining;
mod check;
mod command_line;
mod config;
mod cooldown;
mod credentials;
mod delegation;
mod delete;
mod endpoints;
mod environment;
mod failed_add;
mod fixed;
mod fixtures;
mod harness;
mod logging;
mod mtu;
mod node_name;
mod outages;
mod pools;
mod protocol;
mod ranges;
mod reclaiming;
mod status;
mod waits;
mod wiring;
