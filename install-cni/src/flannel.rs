//! What flannel tells a node's plugins, in lines of `NAME=value`.

use std::fs;
use std::path::Path;

use crate::error::{Error, FileContext};
use crate::settings::clean;

pub fn mtu(subnet_file: &Path) -> Result<u16, Error> {
    let text = fs::read_to_string(subnet_file).if_present("read", subnet_file)?.unwrap_or_default();
    let mtu = text.lines().find_map(|line| clean(line).strip_prefix("FLANNEL_MTU=")?.parse().ok());
    // The plugin would take 0 for the uplink's, which is too large for flannel's tunnel.
    mtu.filter(|mtu| *mtu > 0).ok_or_else(|| Error::NoFlannelMtu(subnet_file.to_owned()))
}
