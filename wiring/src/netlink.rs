//! A route socket, and addresses and neighbours through it.

use std::fmt::Display;
use std::io;
use std::net::IpAddr;

use futures_util::TryStreamExt;
use rtnetlink::Handle;
use rtnetlink::packet_route::AddressFamily;
use rtnetlink::packet_route::address::{AddressAttribute, AddressHeaderFlags, AddressMessage, AddressScope};
use tortie_ipam::Family;

use crate::Mac;
use crate::error::{Error, Result};

/// A socket stays in the namespace where it was opened.
#[derive(Clone)]
pub struct Netlink(pub(super) Handle);

/// For `map_err` on a request.
pub(super) fn refused(step: impl Display) -> impl FnOnce(rtnetlink::Error) -> Error {
    move |error| Error::Kernel { step: step.to_string(), source: os_error(error) }
}

/// The kernel's answer to a request, with its errno.
pub fn os_error(error: rtnetlink::Error) -> io::Error {
    match error {
        rtnetlink::Error::NetlinkError(message) => io::Error::from_raw_os_error(message.raw_code().abs()),
        other => io::Error::other(other),
    }
}

/// Turns the one error that means "so it is already" into success.
pub(super) fn tolerate(errno: i32, result: Result<()>) -> Result<()> {
    result.or_else(|error| if error.is_errno(errno) { Ok(()) } else { Err(error) })
}

pub(super) fn address_family(family: Family) -> AddressFamily {
    match family {
        Family::V4 => AddressFamily::Inet,
        Family::V6 => AddressFamily::Inet6,
    }
}

impl Netlink {
    pub fn open() -> Result<Self> {
        let failed = |source: io::Error| Error::Kernel { step: "open a netlink socket".to_owned(), source };
        let (connection, handle, _) = rtnetlink::new_connection().map_err(failed)?;
        tokio::spawn(connection);
        Ok(Self(handle))
    }

    /// Without duplicate address detection: the IPAM has already made sure that it is unique.
    pub(super) async fn add_address(&self, link: u32, address: IpAddr, prefix: u8) -> Result<()> {
        let mut request = self.0.address().add(link, address, prefix);
        let message = request.message_mut();
        message.attributes.retain(|attribute| !matches!(attribute, AddressAttribute::Broadcast(_)));
        if address.is_ipv6() {
            message.header.flags |= AddressHeaderFlags::Nodad;
        }
        request.execute().await.map_err(refused(format!("add address {address}")))
    }

    /// Each address of global scope, with its link.
    pub async fn addresses(&self, family: Family) -> Result<Vec<(u32, IpAddr)>> {
        let mut request = self.0.address().get();
        request.message_mut().header.family = address_family(family);
        let messages: Vec<AddressMessage> = request.execute().try_collect().await.map_err(refused("list addresses"))?;
        let address_of = |message: &AddressMessage| {
            message.attributes.iter().find_map(|attribute| match attribute {
                AddressAttribute::Address(address) => Some((message.header.index, *address)),
                _ => None,
            })
        };
        let global = messages.iter().filter(|message| message.header.scope == AddressScope::Universe);
        Ok(global.filter_map(address_of).collect())
    }

    pub(super) async fn add_permanent_neighbour(&self, link: u32, address: IpAddr, mac: Mac) -> Result<()> {
        let request = self.0.neighbours().add(link, address).link_layer_address(&mac.0).replace();
        request.execute().await.map_err(refused(format!("add neighbour {address}")))
    }
}
