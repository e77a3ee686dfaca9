//! Kills, outages and damage: no address is given twice, none leaks, and DEL finishes. See `docs/guarantees.md`.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a panic is how a test fails")]

/// Makes a test of each function for each of the stores in brackets, or else for all three.
macro_rules! on_stores {
    ([$($store:ident),+] $test:ident) => {
        mod $test {$(
            #[test]
            fn $store() {
                super::$test(on_stores!(@$store));
            }
        )+}
    };
    (@local) => { tortie_tests::Datastore::Local };
    (@etcd) => { tortie_tests::Datastore::Etcd };
    (@kubernetes) => { tortie_tests::Datastore::Kubernetes };
    ($stores:tt: $($test:ident),+ $(,)?) => { $(on_stores!($stores $test);)+ };
    ($($test:ident),+ $(,)?) => { on_stores!([local, etcd, kubernetes]: $($test),+); };
}

mod churn;
mod gate;
mod scene;
mod victim;

mod collecting;
mod corruption;
mod disk;
mod kills;
mod messages;
mod outages;
mod races;
mod reboots;
mod records;
