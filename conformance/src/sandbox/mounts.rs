//! The mount calls that a sandbox is made of. All act on the calling thread's mount namespace.

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::mount::{MsFlags, mount};

const NONE: Option<&str> = None;

/// A file or folder that stays within reach after a mount has covered its path.
pub struct Held(File);

impl Held {
    pub fn open(path: &Path) -> io::Result<Self> {
        File::options().read(true).custom_flags(libc::O_PATH).open(path).map(Self)
    }

    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }

    pub fn bind_to(&self, target: &Path) -> io::Result<()> {
        if self.0.metadata()?.is_dir() {
            fs::create_dir_all(target)?;
        } else if !target.exists() {
            target.parent().map(fs::create_dir_all).transpose()?;
            File::create(target)?;
        }
        Ok(mount(Some(&self.path()), target, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE)?)
    }
}

/// Keeps later mounts from spreading to the real host.
pub fn stop_propagation() -> io::Result<()> {
    Ok(mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE)?)
}

pub fn cover_with_empty_folder(folder: &Path) -> io::Result<()> {
    Ok(mount(Some("tmpfs"), folder, Some("tmpfs"), MsFlags::empty(), Some("mode=755"))?)
}

/// The folder keeps its content, and changes to it go to `changes`.
pub fn cover_with_overlay(folder: &Path, changes: &Path) -> io::Result<()> {
    let work = changes.with_extension("work");
    fs::create_dir_all(changes)?;
    fs::create_dir_all(&work)?;
    // By descriptor, since a comma or a colon in the folder's name would be taken as syntax.
    let lower = Held::open(folder)?;
    let options =
        format!("lowerdir={},upperdir={},workdir={}", lower.path().display(), changes.display(), work.display());
    Ok(mount(Some("overlay"), folder, Some("overlay"), MsFlags::empty(), Some(options.as_str()))?)
}

/// A sysfs shows the links of whoever mounted it. Where the kernel refuses a new one, the read-only old one stays.
pub fn show_own_links_in_sysfs() {
    let flags = MsFlags::MS_RDONLY | MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
    let _ = mount(Some("sysfs"), "/sys", Some("sysfs"), flags, NONE);
}

pub fn make_all_read_only() -> io::Result<()> {
    set_attributes(Path::new("/"), libc::AT_RECURSIVE, libc::MOUNT_ATTR_RDONLY, 0)
}

pub fn make_writable(mount_point: &Path) -> io::Result<()> {
    set_attributes(mount_point, 0, 0, libc::MOUNT_ATTR_RDONLY)
}

#[allow(unsafe_code, reason = "neither nix nor libc wraps mount_setattr")]
fn set_attributes(mount_point: &Path, flags: libc::c_int, set: u64, clear: u64) -> io::Result<()> {
    let path = CString::new(mount_point.as_os_str().as_bytes())?;
    let attributes = libc::mount_attr { attr_set: set, attr_clr: clear, propagation: 0, userns_fd: 0 };
    let size = size_of_val(&attributes);
    // SAFETY: both pointers outlive the call, which only reads them, and the size is that of the structure.
    let status = unsafe {
        libc::syscall(libc::SYS_mount_setattr, libc::AT_FDCWD, path.as_ptr(), flags, &raw const attributes, size)
    };
    Ok(Errno::result(status).map(drop)?)
}
