use std::io;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the kernel refused to {step}: {source}; {}", fix(.source))]
    Kernel { step: String, source: io::Error },
    #[error("{0}")]
    MissingSandbox(String),
    #[error("{0}")]
    UnusableSandbox(String),
}

impl Error {
    pub(crate) fn is_errno(&self, errno: i32) -> bool {
        matches!(self, Self::Kernel { source, .. } if source.raw_os_error() == Some(errno))
    }
}

fn fix(error: &io::Error) -> &'static str {
    match error.raw_os_error() {
        Some(libc::EPERM) => "run as root",
        Some(libc::EEXIST) => "something else on the node or in the pod has it: remove that",
        Some(libc::EOPNOTSUPP) => "load the veth module",
        Some(libc::ENODEV) => "the interface was removed meanwhile: try again",
        Some(libc::EAFNOSUPPORT | libc::ENOENT | libc::EACCES) => "if this is IPv6, enable it on the node",
        Some(libc::EROFS) => "mount /proc/sys writable",
        _ => "the kernel's log may say more",
    }
}
