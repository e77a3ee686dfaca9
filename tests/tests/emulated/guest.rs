//! A virtual machine with no disk and no network, whose memory holds this test program and all that it runs.

use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use tortie_tests::{Host, binary, full_run, reference_plugins, run, scratch, tool, workspace};

const TOOLS: [&str; 9] = ["busybox", "cat", "etcd", "etcdctl", "ip", "nft", "nsenter", "ping", "sh"];
const MODULES: &str = "crypto lib net drivers/net/veth.ko* drivers/net/vxlan*";
const PATIENCE: Duration = Duration::from_mins(20);

/// On the real machine, boots the guest and has it run the calling test. In the guest, runs `body`.
pub fn run_this_test_inside(body: impl FnOnce()) {
    if env::var_os("TORTIE_TEST_GUEST").is_some() {
        return body();
    }
    if !full_run() {
        // Written directly, since the test runner swallows what `eprintln!` prints.
        return std::io::stderr().write_all(b"skipped: make test-full boots a kernel with IPIP and SCTP\n").unwrap();
    }
    let (kernel, folder) = (workspace().join(".tools/kernel"), scratch("guest"));
    assert!(kernel.join("image").is_file(), "the kernel is missing: run scripts/tools.sh qemu");
    let console = boot(&kernel.join("image"), &pack(folder.path(), &kernel), thread::current().name().unwrap());
    assert!(console.contains("test result: ok. 1 passed"), "{console}");
}

/// Returns the initramfs.
fn pack(folder: &Path, kernel: &Path) -> PathBuf {
    let root = folder.join("root");
    for name in ["bin", "dev", "lib/modules", "proc", "run", "sbin", "sys", "var/lib", "var/log", "var/tmp"] {
        fs::create_dir_all(root.join(name)).unwrap();
    }
    let ours = ["tortie", "tortie-node"].map(|name| (name, binary(name)));
    let programs = TOOLS.map(|name| (name, tool(name))).into_iter().chain(ours);
    for (name, path) in programs.chain([("tests", env::current_exe().unwrap())]) {
        fs::copy(&path, root.join("bin").join(name)).unwrap();
        libraries_of(&path).iter().for_each(|library| copy_into(&root, library));
    }
    copy_into(&root, &reference_plugins().join("ptp"));
    symlink("/bin/busybox", root.join("sbin/modprobe")).unwrap();
    tortie_tests::write_executable(&root.join("init"), include_str!("init.sh"));

    let mut modules = Command::new("sh");
    let each_module = format!(r#"for name in {MODULES}; do cp -r --parents */kernel/$name "$1"; done"#);
    run(modules.args(["-ec", &each_module, "sh"]).arg(root.join("lib/modules")).current_dir(kernel.join("modules")));
    run(Command::new("sh").args(["-ec", "find . | bin/busybox cpio -o -H newc >../initramfs"]).current_dir(&root));
    folder.join("initramfs")
}

fn libraries_of(program: &Path) -> Vec<PathBuf> {
    let listing = Command::new("ldd").arg(program).output().unwrap().stdout;
    String::from_utf8_lossy(&listing).split_whitespace().filter(|word| word.starts_with('/')).map(Into::into).collect()
}

fn copy_into(root: &Path, file: &Path) {
    let copy = root.join(file.strip_prefix("/").unwrap());
    fs::create_dir_all(copy.parent().unwrap()).unwrap();
    fs::copy(file, copy).unwrap();
}

/// Returns what the guest printed.
fn boot(kernel: &Path, initramfs: &Path, test: &str) -> String {
    let (machine, console) = if cfg!(target_arch = "aarch64") { ("virt", "ttyAMA0") } else { ("pc", "ttyS0") };
    let host = Host::new("emulator");
    let mut qemu = host.command(format!("qemu-system-{}", env::consts::ARCH));
    qemu.args(["-machine", machine, "-accel", "tcg", "-cpu", "max", "-m", "2G", "-nic", "none", "-nodefaults"]);
    qemu.args(["-display", "none", "-serial", "stdio", "-no-reboot", "-kernel"]).arg(kernel);
    qemu.arg("-initrd").arg(initramfs);
    qemu.args(["-append", &format!("console={console} quiet panic=-1 mitigations=off -- {test}")]);
    let (mut qemu, started) = (host.spawn(qemu), Instant::now());
    while qemu.exit_status().is_none() && started.elapsed() < PATIENCE {
        thread::sleep(Duration::from_millis(250));
    }
    qemu.log()
}
