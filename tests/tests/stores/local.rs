//! The embedded store's files, and processes that share them.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tortie_datastore::local::LocalBackend;
use tortie_datastore::model::{Block, Endpoint, Handle, Pool};
use tortie_datastore::{Detail, Error, Key, Scope, Store, Write};
use tortie_tests::{Host, scratch, wait_until};

use crate::fixtures::*;

const POOLS: &str = "calico/resources/v3/projectcalico.org/ippools";
/// Names the store to a copy of this program that runs a test's other half.
const CHILD_STORE: &str = "TORTIE_TEST_CHILD_STORE";

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

fn open(dir: &Path) -> Store {
    Store::new(LocalBackend::new(dir, PATIENT))
}

fn with_folder(test: impl AsyncFnOnce(&Store, &Path)) {
    let parent = scratch("local");
    let dir = parent.path().join("state/store");
    block_on(test(&open(&dir), &dir));
}

pub fn with_store(test: impl AsyncFnOnce(&Store)) {
    with_folder(async |store, _| test(store).await);
}

fn put_file(path: PathBuf, content: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

fn files_in(dir: &Path) -> Vec<String> {
    let listing = tortie_tests::run(Command::new("find").arg(dir).args(["-type", "f", "-printf", "%P\n"]));
    let mut files: Vec<_> = listing.lines().map(String::from).collect();
    files.sort();
    files
}

/// Runs the calling test again in another process, with `CHILD_STORE` set.
fn spawn_child(test: &str, dir: &Path) -> Child {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", &format!("local::{test}")]).env(CHILD_STORE, dir).stdout(Stdio::null()).spawn().unwrap()
}

#[test]
fn reading_creates_nothing() {
    with_folder(async |store, dir| {
        read_eight_at_once(store).await;
        assert_eq!(keys_in(store, Scope::Blocks, Detail::Values).await, []);
        assert!(!dir.parent().unwrap().exists());
    });
}

#[test]
fn files_are_laid_out_like_etcd_keys_and_hold_its_json() {
    with_folder(async |store, dir| {
        let endpoint = Key::Endpoint { namespace: "shop".into(), name: "web".into() };
        let revision =
            commit_one(store, Write::create(endpoint.clone(), &Endpoint::new("web", Default::default()))).await;
        create_blocks(store, 1).await;
        let block_file = "calico/ipam/v2/assignment/ipv4/block/10.1.0.0-30";
        let endpoints = "calico/resources/v3/projectcalico.org/workloadendpoints";
        assert_eq!(files_in(dir), ["boot", block_file, &format!("{endpoints}/shop/web"), "format", "lock"]);
        let content = fs::read(dir.join(block_file)).unwrap();
        assert_eq!(serde_json::from_slice::<Block>(&content).unwrap(), block("10.1.0.0/30"));
        assert_eq!(keys_in(store, Scope::Endpoints, Detail::Values).await, std::slice::from_ref(&endpoint));

        commit_one(store, delete(endpoint, revision.unwrap())).await.unwrap();
        assert_eq!(fs::read_dir(dir.join(endpoints)).unwrap().count(), 0, "the namespace's folder is left");
    });
}

#[test]
fn a_hand_written_pool_is_read_and_an_editors_leftovers_are_not() {
    with_folder(async |store, dir| {
        let text = "\u{feff}{\r\n  \"spec\": {\"cidr\": \"10.9.0.0/16\"}\r\n}\r\n";
        for name in ["my pool", "my pool~", ".my pool.swp"] {
            put_file(dir.join(POOLS).join(name), text);
        }
        let [entry] = &store.list(Scope::Pools, Detail::Values).await.unwrap()[..] else { panic!("wanted one pool") };
        let stored = entry.parse::<Pool>().unwrap();
        assert_eq!((&stored.key, stored.value.spec.cidr.as_str()), (&Key::Pool("my pool".into()), "10.9.0.0/16"));
        commit_one(store, stored.update()).await.unwrap();
    });
}

#[test]
fn a_newer_format_is_refused_by_name_and_left_alone() {
    with_folder(async |store, dir| {
        create_handle(store, "a").await.unwrap();
        put_file(dir.join("format"), "2\n");
        let before = files_in(dir);
        assert_fails(create_handle(store, "b").await, Error::Misconfigured, &["format 2", "upgrade"]);
        assert_fails(open(dir).entry(&handle_key("a")).await, Error::Misconfigured, &["format 2"]);
        assert_fails(open(dir).list(Scope::Pools, Detail::Keys).await, Error::Misconfigured, &["format 2"]);
        assert_eq!(files_in(dir), before);
    });
}

#[test]
fn a_handle_blanked_by_a_power_cut_is_absent_but_a_blank_block_is_corrupt() {
    with_folder(async |store, dir| {
        put_file(dir.join("calico/ipam/v2/handle/empty"), "");
        put_file(dir.join("calico/ipam/v2/handle/zeros"), [0; 40]);
        put_file(dir.join("calico/ipam/v2/assignment/ipv4/block/10.0.0.0-30"), "");
        assert_eq!(keys_in(store, Scope::Handles, Detail::Keys).await, []);
        create_handle(store, "empty").await.unwrap();
        create_handle(store, "zeros").await.unwrap();
        assert!(matches!(store.get::<Block>(&block_key("10.0.0.0/30")).await, Err(Error::Corrupt { .. })));
    });
}

#[test]
fn a_torn_block_is_removed_after_a_reboot_and_only_then() {
    with_folder(async |store, dir| {
        let blocks = dir.join("calico/ipam/v2/assignment/ipv4/block");
        create_handle(store, "a").await.unwrap();
        put_file(blocks.join("10.0.0.0-30"), "");
        put_file(blocks.join("10.0.0.4-30"), r#"{"cidr":"10.0.0.4/30","alloc"#);
        put_file(blocks.join("10.0.0.8-30"), r#"{"cidr":"10.0.0.8/30","allocations":[null,null,null,null]}"#);
        assert_eq!(keys_in(&open(dir), Scope::Blocks, Detail::Keys).await.len(), 3);

        put_file(dir.join("boot"), "an earlier boot\n");
        assert_eq!(keys_in(&open(dir), Scope::Blocks, Detail::Keys).await, [block_key("10.0.0.8/30")]);
        put_file(blocks.join("10.0.0.0-30"), "");
        assert_eq!(keys_in(&open(dir), Scope::Blocks, Detail::Keys).await.len(), 2);
    });
}

#[test]
fn a_name_too_long_for_any_path_is_refused() {
    with_store(async |store| {
        let id = "x".repeat(5000);
        assert_fails(create_handle(store, &id).await, Error::Rejected, &["shorten"]);
        assert_eq!(store.entry(&handle_key(&id)).await.unwrap(), None);
    });
}

#[test]
fn a_full_disk_fails_a_write_and_keeps_the_old_object() {
    let host = Host::new("full");
    host.run("mkdir /var/lib/small && mount -t tmpfs -o size=64k none /var/lib/small");
    host.block_on(async || {
        let (store, key) = (open(Path::new("/var/lib/small/store")), handle_key("a"));
        let revision = create_handle(&store, "a").await.unwrap();
        fs::write("/var/lib/small/filler", vec![1; 1 << 20]).unwrap_err();
        let update = Write::replace(key.clone(), &handle(2), Some(revision.clone()));
        assert_fails(commit_one(&store, update).await, Error::Io, &["handle/a", "free some space"]);
        assert_eq!(store.get::<Handle>(&key).await.unwrap().unwrap().value, handle(1));
        commit_one(&store, delete(key, revision)).await.unwrap();
    });
}

#[test]
fn a_stuck_lock_holder_stops_writers_in_time_and_readers_not_at_all() {
    with_folder(async |store, dir| {
        create_handle(store, "a").await.unwrap();
        let lock = File::open(dir.join("lock")).unwrap();
        lock.lock().unwrap();
        let hasty = Store::new(LocalBackend::new(dir, Duration::from_millis(100)));
        assert_fails(create_handle(&hasty, "b").await, Error::Unavailable, &["lock", "100ms"]);
        assert_eq!(keys_in(store, Scope::Handles, Detail::Values).await, [handle_key("a")]);

        lock.unlock().unwrap();
        create_handle(store, "b").await.expect("the writer that gave up neither wrote nor kept the lock");
    });
}

#[test]
fn time_in_a_moving_queue_does_not_count() {
    with_folder(async |store, dir| {
        create_handle(store, "a").await.unwrap();
        let lock = File::options().write(true).open(dir.join("lock")).unwrap();
        lock.lock().unwrap();
        let hasty = Store::new(LocalBackend::new(dir, Duration::from_millis(300)));
        // On the waiter's own thread, so that a stalled machine cannot run one without the other.
        let queue = async {
            for turn in 0..50 {
                lock.write_all_at(format!("{turn:016}").as_bytes(), 0).unwrap();
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            lock.unlock().unwrap();
        };
        tokio::join!(biased; queue, create_handle(&hasty, "b")).1.unwrap();
    });
}

#[test]
fn concurrent_processes_lose_no_update() {
    let key = handle_key("counter");
    if let Some(dir) = std::env::var_os(CHILD_STORE) {
        return (0..25).for_each(|_| block_on(increment(&open(dir.as_ref()), &key)));
    }
    with_folder(async |store, dir| {
        create_handle(store, "counter").await.unwrap();
        let children: Vec<_> = (0..16).map(|_| spawn_child("concurrent_processes_lose_no_update", dir)).collect();
        assert!(children.into_iter().all(|mut child| child.wait().unwrap().success()));
        assert_eq!(store.get::<Handle>(&key).await.unwrap().unwrap().value, handle(1 + 16 * 25));
    });
}

#[test]
fn killed_writers_leave_whole_objects_and_no_litter() {
    let key = block_key("10.1.0.0/30");
    let read = |dir: &Path| block_on(open(dir).get::<Block>(&key)).unwrap().unwrap();
    let rewrite = |dir: &Path| {
        let mut stored = read(dir);
        stored.value.sequence_number += 1;
        block_on(commit_one(&open(dir), stored.update())).unwrap();
    };
    if let Some(dir) = std::env::var_os(CHILD_STORE) {
        return (0..100_000).for_each(|_| rewrite(dir.as_ref()));
    }
    let folder = scratch("local");
    let dir = folder.path();
    block_on(create_blocks(&open(dir), 1));
    let clean = files_in(dir);
    for _ in 0..20 {
        let before = read(dir).revision;
        let mut child = spawn_child("killed_writers_leave_whole_objects_and_no_litter", dir);
        wait_until("the child to write", || read(dir).revision != before);
        child.kill().unwrap();
        child.wait().unwrap();
    }
    put_file(dir.join(".staging"), "{\"half");
    rewrite(dir);
    assert_eq!(files_in(dir), clean);
}
