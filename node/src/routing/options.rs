use clap::ArgAction;
use clap::builder::RangedU64ValueParser;
use tortie_connect::parse_switch;

use super::detect::{Method, Wanted};

#[derive(Debug, clap::Args)]
#[group(id = "routing-options")]
#[command(next_help_heading = "Routing")]
pub struct Options {
    /// Whether to keep routes, tunnels and NAT. Turn it off where flannel or something else routes
    #[arg(long, env = "TORTIE_ROUTING", value_name = "BOOL", default_value = "true")]
    #[arg(action = ArgAction::Set, value_parser = parse_switch)]
    routing: bool,
    /// Calico's way to say so: none turns routing off
    #[arg(long, env = "CALICO_NETWORKING_BACKEND", value_name = "NAME")]
    networking_backend: Option<String>,
    /// Route each node's pod CIDRs too
    #[arg(long, env = "USE_POD_CIDR", value_name = "BOOL", default_value = "false")]
    #[arg(action = ArgAction::Set, value_parser = parse_switch, num_args = 0..=1, default_missing_value = "true")]
    pub use_pod_cidr: bool,
    /// This node's IPv4 address: autodetect, none, an address or a CIDR
    #[arg(long, env = "IP", value_name = "ADDRESS", default_value = "autodetect", value_parser = Wanted::ipv4)]
    pub ip: Wanted,
    /// The same for IPv6, which is detected once there is an IPv6 pool
    #[arg(long, env = "IP6", value_name = "ADDRESS", default_value = "autodetect", value_parser = Wanted::ipv6)]
    pub ip6: Wanted,
    /// first-found, kubernetes-internal-ip, interface=REGEX, skip-interface=REGEX, cidr=CIDR or can-reach=HOST
    #[arg(long, env = "IP_AUTODETECTION_METHOD", value_name = "METHOD")]
    pub ip_autodetection_method: Option<Method>,
    /// The same for IPv6
    #[arg(long, env = "IP6_AUTODETECTION_METHOD", value_name = "METHOD")]
    pub ip6_autodetection_method: Option<Method>,
    /// [default: FelixConfiguration's, else 4096]
    #[arg(long, env = "FELIX_VXLANVNI", value_name = "NUMBER", value_parser = up_to(0xff_ffff))]
    pub vxlan_vni: Option<u32>,
    /// [default: FelixConfiguration's, else 4789]
    #[arg(long, env = "FELIX_VXLANPORT", value_name = "PORT")]
    pub vxlan_port: Option<u16>,
    /// [default: FelixConfiguration's, else the uplink's less 50]
    #[arg(long, env = "FELIX_VXLANMTU", value_name = "BYTES", value_parser = up_to(65_535))]
    pub vxlan_mtu: Option<u32>,
    /// [default: FelixConfiguration's, else the uplink's less 70]
    #[arg(long, env = "FELIX_VXLANMTUV6", value_name = "BYTES", value_parser = up_to(65_535))]
    pub vxlan_mtu_v6: Option<u32>,
    /// [default: FelixConfiguration's, else the uplink's less 20]
    #[arg(long, env = "FELIX_IPINIPMTU", value_name = "BYTES", value_parser = up_to(65_535))]
    pub ipip_mtu: Option<u32>,
    /// Turn it off where a driver corrupts the checksums of tunnelled packets
    #[arg(long, env = "TORTIE_TUNNEL_CHECKSUM_OFFLOAD", value_name = "BOOL", default_value = "true")]
    #[arg(action = ArgAction::Set, value_parser = parse_switch)]
    pub tunnel_checksum_offload: bool,
}

fn up_to(most: u64) -> RangedU64ValueParser<u32> {
    RangedU64ValueParser::new().range(0..=most)
}

impl Options {
    pub fn asks_for_ipv6(&self) -> bool {
        matches!(self.ip6, Wanted::Address(_) | Wanted::Cidr(_)) || self.ip6_autodetection_method.is_some()
    }

    pub fn is_enabled(&self) -> bool {
        self.routing && !self.networking_backend.as_ref().is_some_and(|name| name.eq_ignore_ascii_case("none"))
    }
}
