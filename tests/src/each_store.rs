//! One test for each datastore.

/// Makes three tests of each function that takes a `Datastore`.
#[macro_export]
macro_rules! on_each_store {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            $crate::store_test!($test, local, Local);
            $crate::store_test!($test, etcd, Etcd);
            $crate::store_test!($test, kubernetes, Kubernetes);
        }
    )+};
}

/// The same, for the two stores that have a server and that nodes share.
#[macro_export]
macro_rules! on_shared_stores {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            $crate::store_test!($test, etcd, Etcd);
            $crate::store_test!($test, kubernetes, Kubernetes);
        }
    )+};
}

#[doc(hidden)]
#[macro_export]
macro_rules! store_test {
    ($test:ident, $name:ident, $store:ident) => {
        #[test]
        fn $name() {
            super::$test($crate::Datastore::$store);
        }
    };
}
