//! The kernel's links, addresses and tables, over one route socket.

mod addresses;
mod notices;
mod offload;
mod tables;
mod tunnels;

use std::fmt::Display;
use std::pin::pin;

pub use addresses::source_towards;
use futures_util::TryStreamExt;
pub use notices::{Notice, Notices};
pub use offload::set_checksum_offload;
use rtnetlink::packet_route::link::LinkMessage;
use rtnetlink::{Handle, LinkGetRequest};

use crate::error::Error;

pub struct Kernel(Handle);

impl Kernel {
    pub fn open() -> Result<Self, Error> {
        let (connection, handle, _) = rtnetlink::new_connection().map_err(Error::io("open a netlink socket"))?;
        tokio::spawn(connection);
        Ok(Self(handle))
    }

    async fn link_named(&self, name: &str) -> Result<Option<LinkMessage>, Error> {
        find(self.0.link().get().match_name(name)).await
    }

    async fn link_at(&self, index: u32) -> Result<Option<LinkMessage>, Error> {
        find(self.0.link().get().match_index(index)).await
    }
}

async fn find(request: LinkGetRequest) -> Result<Option<LinkMessage>, Error> {
    match pin!(request.execute()).try_next().await.map_err(refused("look a link up")) {
        Err(error) if error.errno() == Some(libc::ENODEV) => Ok(None),
        found => found,
    }
}

/// For `map_err` on a request.
fn refused(step: impl Display) -> impl FnOnce(rtnetlink::Error) -> Error {
    move |error| Error::io(step)(tortie_wiring::os_error(error))
}

/// What is to be removed may have gone already.
fn unless_gone(outcome: Result<(), Error>) -> Result<(), Error> {
    let is_gone =
        |error: &Error| matches!(error.errno(), Some(libc::ENOENT | libc::ESRCH | libc::ENODEV | libc::EADDRNOTAVAIL));
    outcome.or_else(|error| if is_gone(&error) { Ok(()) } else { Err(error) })
}
