//! A link's transmit checksum offload, through the ethtool ioctl.

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;

use crate::error::Error;

const GET_TX_CHECKSUM: u32 = 0x16;
const SET_TX_CHECKSUM: u32 = 0x17;

pub fn set_checksum_offload(link: &str, is_on: bool) -> Result<(), Error> {
    let set = || {
        if (ethtool(link, GET_TX_CHECKSUM, 0)? != 0) != is_on {
            ethtool(link, SET_TX_CHECKSUM, is_on.into())?;
        }
        Ok(())
    };
    set().map_err(Error::io(format!("set the checksum offload of {link}")))
}

#[expect(unsafe_code)]
fn ethtool(link: &str, command: u32, data: u32) -> io::Result<u32> {
    let mut value = [command, data];
    let mut request = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_data: value.as_mut_ptr().cast() },
    };
    for (place, byte) in request.ifr_name.iter_mut().take(libc::IFNAMSIZ - 1).zip(link.bytes()) {
        *place = byte as libc::c_char;
    }
    let socket = UnixDatagram::unbound()?;
    // SAFETY: the name ends in a zero, and `value` has the layout of the `ethtool_value` that these commands take.
    let outcome = unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &raw mut request) };
    if outcome < 0 { Err(io::Error::last_os_error()) } else { Ok(value[1]) }
}
