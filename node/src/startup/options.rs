//! The default pools, as the settings describe them.

use clap::ArgAction;
use ipnetwork::IpNetwork;
use tortie_connect::{parse_range, parse_switch};
use tortie_datastore::model::PoolSpec;
use tortie_ipam::{Encapsulation, Family, Selector};

use crate::error::Error;

#[derive(Debug, clap::Args)]
#[group(id = "pool-options")]
#[command(next_help_heading = "Default pools, each created only if its family has no pool")]
pub struct Options {
    /// A CIDR, or none [default: kubeadm's or kube-proxy's pod range]
    #[arg(long, env = "CALICO_IPV4POOL_CIDR", value_name = "CIDR", value_parser = |text: &str| range(text, Family::V4))]
    ipv4pool_cidr: Option<Range>,
    /// 20 to 32 [default: 26]
    #[arg(long, env = "CALICO_IPV4POOL_BLOCK_SIZE", value_name = "PREFIX", value_parser = clap::value_parser!(u8).range(20..=32))]
    ipv4pool_block_size: Option<u8>,
    /// Always, CrossSubnet or Never [default: Always, unless IPIP is on]
    #[arg(long, env = "CALICO_IPV4POOL_VXLAN", value_name = "MODE", value_parser = mode)]
    ipv4pool_vxlan: Option<Encapsulation>,
    /// Always, CrossSubnet or Never
    #[arg(long, env = "CALICO_IPV4POOL_IPIP", value_name = "MODE", value_parser = mode, default_value = "Never")]
    ipv4pool_ipip: Encapsulation,
    /// [default: true]
    #[arg(long, env = "CALICO_IPV4POOL_NAT_OUTGOING", value_name = "BOOL", value_parser = parse_switch)]
    ipv4pool_nat_outgoing: Option<bool>,
    /// [default: all()]
    #[arg(long, env = "CALICO_IPV4POOL_NODE_SELECTOR", value_name = "SELECTOR", value_parser = selector)]
    ipv4pool_node_selector: Option<String>,
    /// For BIRD, where Calico's nodes share the pool
    #[arg(long, env = "CALICO_IPV4POOL_DISABLE_BGP_EXPORT", value_name = "BOOL", value_parser = parse_switch)]
    ipv4pool_disable_bgp_export: Option<bool>,
    /// A CIDR, or none [default: kubeadm's or kube-proxy's pod range]
    #[arg(long, env = "CALICO_IPV6POOL_CIDR", value_name = "CIDR", value_parser = |text: &str| range(text, Family::V6))]
    ipv6pool_cidr: Option<Range>,
    /// 116 to 128 [default: 122]
    #[arg(long, env = "CALICO_IPV6POOL_BLOCK_SIZE", value_name = "PREFIX", value_parser = clap::value_parser!(u8).range(116..=128))]
    ipv6pool_block_size: Option<u8>,
    /// Always, CrossSubnet or Never [default: Always]
    #[arg(long, env = "CALICO_IPV6POOL_VXLAN", value_name = "MODE", value_parser = mode)]
    ipv6pool_vxlan: Option<Encapsulation>,
    /// [default: true for a private range, in fc00::/7]
    #[arg(long, env = "CALICO_IPV6POOL_NAT_OUTGOING", value_name = "BOOL", value_parser = parse_switch)]
    ipv6pool_nat_outgoing: Option<bool>,
    /// [default: all()]
    #[arg(long, env = "CALICO_IPV6POOL_NODE_SELECTOR", value_name = "SELECTOR", value_parser = selector)]
    ipv6pool_node_selector: Option<String>,
    /// For BIRD, where Calico's nodes share the pool
    #[arg(long, env = "CALICO_IPV6POOL_DISABLE_BGP_EXPORT", value_name = "BOOL", value_parser = parse_switch)]
    ipv6pool_disable_bgp_export: Option<bool>,
    /// Create neither
    #[arg(long, env = "NO_DEFAULT_POOLS", value_name = "BOOL", default_value = "false")]
    #[arg(action = ArgAction::Set, value_parser = parse_switch, num_args = 0..=1, default_missing_value = "true")]
    no_default_pools: bool,
    /// Ranges that no pool may overlap [default: the Services' ranges in Kubernetes]
    #[arg(long, env = "TORTIE_SERVICE_CIDRS", value_name = "CIDRS", value_delimiter = ',')]
    #[arg(value_parser = |text: &str| parse_range(text).ok_or("write CIDRs, with commas between"))]
    pub(super) service_cidrs: Vec<IpNetwork>,
}

/// A CIDR, or none.
#[derive(Clone, Copy, Debug)]
struct Range(Option<IpNetwork>);

fn range(text: &str, family: Family) -> Result<Range, String> {
    match parse_range(text).filter(|cidr| Family::of(cidr.ip()) == family) {
        None if !text.eq_ignore_ascii_case("none") => Err(format!("write an {family} CIDR, or none")),
        cidr => Ok(Range(cidr)),
    }
}

fn mode(text: &str) -> Result<Encapsulation, &'static str> {
    match text.to_ascii_lowercase().as_str() {
        "always" => Ok(Encapsulation::Always),
        "crosssubnet" | "cross-subnet" => Ok(Encapsulation::CrossSubnet),
        "never" | "off" => Ok(Encapsulation::Never),
        _ => Err("write Always, CrossSubnet or Never"),
    }
}

fn selector(text: &str) -> Result<String, String> {
    text.parse::<Selector>().map(|_| text.to_owned()).map_err(|error| error.to_string())
}

impl Options {
    pub(super) fn check(&self) -> Result<(), Error> {
        let has_vxlan = self.ipv4pool_vxlan.is_some_and(|mode| mode != Encapsulation::Never);
        let problem = if self.no_default_pools && !self.given().is_empty() {
            "NO_DEFAULT_POOLS is set, and so is a pool's CIDR; unset one of them"
        } else if has_vxlan && self.ipv4pool_ipip != Encapsulation::Never {
            "CALICO_IPV4POOL_VXLAN and CALICO_IPV4POOL_IPIP are both on; set one to Never"
        } else {
            return Ok(());
        };
        Err(Error::Refused(problem.to_owned()))
    }

    pub(super) fn given(&self) -> Vec<IpNetwork> {
        [self.ipv4pool_cidr, self.ipv6pool_cidr].into_iter().filter_map(|range| range?.0).collect()
    }

    /// Whether the cluster's own config may supply this family's range. Naming one range turns that off for both.
    pub(super) fn may_discover(&self, family: Family) -> bool {
        let own = if family == Family::V4 { self.ipv4pool_cidr } else { self.ipv6pool_cidr };
        !self.no_default_pools && own.is_none() && self.given().is_empty()
    }

    /// The pool's name is Calico's, so that a race with its nodes is settled too.
    pub(super) fn pool(&self, cidr: IpNetwork) -> (&'static str, PoolSpec) {
        let (name, block_size, vxlan, ipip, nat, selector, no_export) = match cidr {
            IpNetwork::V4(_) => (
                "default-ipv4-ippool",
                self.ipv4pool_block_size.unwrap_or(26),
                self.ipv4pool_vxlan,
                self.ipv4pool_ipip,
                self.ipv4pool_nat_outgoing.unwrap_or(true),
                &self.ipv4pool_node_selector,
                self.ipv4pool_disable_bgp_export,
            ),
            IpNetwork::V6(range) => (
                "default-ipv6-ippool",
                self.ipv6pool_block_size.unwrap_or(122),
                self.ipv6pool_vxlan,
                Encapsulation::Never,
                self.ipv6pool_nat_outgoing.unwrap_or(range.ip().is_unique_local()),
                &self.ipv6pool_node_selector,
                self.ipv6pool_disable_bgp_export,
            ),
        };
        let vxlan =
            vxlan.unwrap_or(if ipip == Encapsulation::Never { Encapsulation::Always } else { Encapsulation::Never });
        let spec = PoolSpec {
            cidr: cidr.to_string(),
            block_size: Some(block_size.max(cidr.prefix())),
            ipip_mode: Some(spelling(ipip)),
            vxlan_mode: Some(spelling(vxlan)),
            nat_outgoing: nat,
            node_selector: Some(selector.clone().unwrap_or_else(|| "all()".to_owned())),
            allowed_uses: vec!["Workload".to_owned(), "Tunnel".to_owned()],
            assignment_mode: Some("Automatic".to_owned()),
            other: no_export
                .filter(|is_set| *is_set)
                .map(|_| ("disableBGPExport".to_owned(), true.into()))
                .into_iter()
                .collect(),
            ..PoolSpec::default()
        };
        (name, spec)
    }
}

fn spelling(mode: Encapsulation) -> String {
    match mode {
        Encapsulation::Always => "Always",
        Encapsulation::CrossSubnet => "CrossSubnet",
        Encapsulation::Never => "Never",
    }
    .to_owned()
}
