use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action}: {cause}{}", advice(cause))]
    Netlink { action: &'static str, cause: io::Error },
    #[error("the kernel refused {subject}: {cause}{}", advice(cause))]
    Refused { subject: String, cause: io::Error },
    #[error("{subject} is not valid: {problem}")]
    Invalid { subject: String, problem: String },
}

impl Error {
    pub(crate) fn during(action: &'static str) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Netlink { action, cause }
    }
}

fn advice(cause: &io::Error) -> &'static str {
    match cause.raw_os_error() {
        Some(libc::EPERM) => "; this needs CAP_NET_ADMIN, and a table or log group that no other process owns",
        Some(libc::ENOENT) => "; it names something that does not exist, or needs a kernel module that is missing",
        Some(libc::EOPNOTSUPP | libc::EPROTONOSUPPORT) => "; it needs Linux 5.10 or later with nftables and conntrack",
        Some(libc::EMSGSIZE) => "; in a user namespace, net.core.wmem_max limits the size of a batch",
        Some(libc::EEXIST | libc::ENOTEMPTY) => "; it repeats or overlaps something that is there",
        Some(libc::EBUSY) => "; it is still in use",
        _ => "",
    }
}
