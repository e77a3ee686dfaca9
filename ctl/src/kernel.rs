//! The links and routes of the node that this runs on.

use std::fmt::Display;
use std::io;
use std::pin::pin;

use futures_util::TryStreamExt;
use nix::errno::Errno;
use rtnetlink::Handle;
use rtnetlink::packet_route::AddressFamily;
use rtnetlink::packet_route::route::{RouteHeader, RouteMessage};

use crate::error::{Error, Result};

pub struct Kernel(pub Handle);

/// For `map_err` on any work on the node.
pub fn failed<E: Display>(step: impl Display) -> impl FnOnce(E) -> Error {
    move |error| Error::Access(format!("cannot {step}: {error}"))
}

pub fn errno(error: &rtnetlink::Error) -> Option<Errno> {
    let rtnetlink::Error::NetlinkError(message) = error else { return None };
    Some(Errno::from_raw(message.raw_code().abs()))
}

impl Kernel {
    pub fn open() -> Result<Self> {
        let (connection, handle, _) = rtnetlink::new_connection().map_err(failed::<io::Error>("open netlink"))?;
        tokio::spawn(connection);
        Ok(Self(handle))
    }

    pub async fn link_index(&self, name: &str) -> Result<Option<u32>> {
        match pin!(self.0.link().get().match_name(name).execute()).try_next().await {
            Err(error) if errno(&error) == Some(Errno::ENODEV) => Ok(None),
            found => Ok(found.map_err(failed(format!("look {name} up")))?.map(|link| link.header.index)),
        }
    }

    /// Those of the main table, in both families.
    pub async fn routes(&self) -> Result<Vec<RouteMessage>> {
        let listed = self.0.route().get(RouteMessage::default()).execute().try_collect().await;
        let mut routes: Vec<RouteMessage> = listed.map_err(failed("list the routes"))?;
        routes.retain(|RouteMessage { header, .. }| {
            matches!(header.address_family, AddressFamily::Inet | AddressFamily::Inet6)
                && header.table == RouteHeader::RT_TABLE_MAIN
        });
        Ok(routes)
    }
}
