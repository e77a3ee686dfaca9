//! The node-wide sysctls that routing needs. One that is right already is never written.

use std::fs;
use std::path::{Path, PathBuf};

use tortie_ipam::Family;

use crate::error::Error;

const STRICT: &str = "1";
const LOOSE: &str = "2";

pub struct Sysctls(PathBuf);

impl Sysctls {
    pub fn new(host_root: &Path) -> Self {
        Self(host_root.join("proc/sys/net"))
    }

    fn read(&self, name: &str) -> Result<String, Error> {
        let path = self.0.join(name);
        fs::read_to_string(&path).map(|text| text.trim().to_owned()).map_err(Error::io(format!("read {path:?}")))
    }

    fn set(&self, name: &str, value: &str) -> Result<(), Error> {
        if self.read(name)? != value {
            let path = self.0.join(name);
            fs::write(&path, value).map_err(Error::io(format!("write {path:?}")))?;
            log::info!("set net/{name} to {value}");
        }
        Ok(())
    }

    pub fn enable_forwarding(&self, family: Family) -> Result<(), Error> {
        if family == Family::V4 {
            return self.set("ipv4/ip_forward", "1");
        }
        if self.read("ipv6/conf/all/forwarding")? == "0" {
            self.keep_router_advertisements()?;
            self.set("ipv6/conf/all/forwarding", "1")?;
        }
        Ok(())
    }

    /// Turning forwarding on drops the routes learnt from routers, except on links where `accept_ra` is 2.
    fn keep_router_advertisements(&self) -> Result<(), Error> {
        let folder = self.0.join("ipv6/conf");
        for entry in fs::read_dir(&folder).map_err(Error::io(format!("list {folder:?}")))?.flatten() {
            let link = entry.file_name().to_string_lossy().into_owned();
            // A container must not be able to give the node a route.
            let faces_containers =
                ["cali", "veth", "docker", "br-", "cni", "virbr"].iter().any(|it| link.starts_with(it));
            let is_skipped =
                faces_containers || link.ends_with(".tortie") || ["all", "default", "lo"].contains(&link.as_str());
            let is = |key: &str, value: &str| self.read(&format!("ipv6/conf/{link}/{key}")).is_ok_and(|it| it == value);
            if !is_skipped && is("accept_ra", "1") && is("forwarding", "0") {
                self.set(&format!("ipv6/conf/{link}/accept_ra"), "2")?;
            }
        }
        Ok(())
    }

    /// Lets in packets whose reply would leave by another link. The kernel applies the higher of two values.
    pub fn loosen_rp_filter(&self, link: &str) -> Result<(), Error> {
        let name = format!("ipv4/conf/{link}/rp_filter");
        if self.read(&name)?.max(self.read("ipv4/conf/all/rp_filter")?) == STRICT {
            self.set(&name, LOOSE)
        } else {
            Ok(())
        }
    }

    /// Hosts may be built with IPv6 off on new links.
    pub fn enable_ipv6(&self, link: &str) -> Result<(), Error> {
        self.set(&format!("ipv6/conf/{link}/accept_ra"), "0")?;
        self.set(&format!("ipv6/conf/{link}/disable_ipv6"), "0")
    }
}
