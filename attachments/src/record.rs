//! The record of one attachment: what its ADD has done, or was about to do.

use std::net::IpAddr;

use data_encoding::HEXLOWER;
use ipnetwork::IpNetwork;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tortie_ipam::{Holder, PodName, Release};

use crate::{Attachment, Datastore, PortMapping};

const FORMAT_VERSION: u32 = 1;
/// With these, the longest file name is under 255 bytes.
const LONGEST_NETWORK: usize = 64;
const LONGEST_CONTAINER_ID: usize = 128;
const HASH_MARK: char = '#';

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    pub holder: Holder,
    /// Absent where another plugin made the interface.
    pub host_link: Option<HostLink>,
    /// The namespace of its endpoint, if it is not a pod.
    pub endpoint_namespace: Option<String>,
    /// The `ipam` object that a delegated plugin was called with.
    pub delegate: Option<Value>,
    /// Every allocation that was sent to the datastore, whether or not it landed.
    pub releases: Vec<Release>,
    pub addresses: Vec<IpAddr>,
    pub routes: Vec<IpNetwork>,
    /// The ADD ran to its end, so `releases` is known to be whole.
    pub finished: bool,
    /// Absent where the config names none, and in records from before this field.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub datastore: Option<Datastore>,
    /// As the runtime gave it. A static pod's is not that of its mirror in the API.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod_uid: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub port_mappings: Vec<PortMapping>,
    /// Present once it is published.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<EndpointFacts>,
}

/// What an endpoint says that neither the rest of the record nor the Pod does, so that it can be written again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct EndpointFacts {
    pub mac: String,
    /// It has its Pod's labels, ports and profiles.
    pub describes_pod: bool,
    /// No policy engine makes its network's profile.
    pub needs_profile: bool,
    /// Each of the pod's addresses that has a floating one, and that one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub floating_ips: Vec<(IpAddr, IpAddr)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub source_prefixes: Vec<IpNetwork>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostLink {
    pub name: String,
    pub index: Option<u32>,
    /// The inode of the namespace that the link is in. From any other, not seeing it proves nothing.
    pub netns: u64,
}

/// What a record's file held.
#[derive(Clone, Debug, PartialEq)]
pub enum Loaded {
    Whole(Box<Record>),
    Missing,
    Damaged,
    /// Written by a later release, and left for it.
    Newer,
}

impl Record {
    pub fn new(holder: Holder) -> Self {
        Self {
            version: FORMAT_VERSION,
            holder,
            host_link: None,
            endpoint_namespace: None,
            delegate: None,
            releases: Vec::new(),
            addresses: Vec::new(),
            routes: Vec::new(),
            finished: false,
            datastore: None,
            pod_uid: None,
            port_mappings: Vec::new(),
            endpoint: None,
        }
    }

    /// Stands in for a record that is lost, or was never made because another plugin added the pod.
    pub fn unknown(attachment: &Attachment, pod: Option<PodName>) -> Self {
        let Attachment { network, container_id, interface } = attachment.clone();
        let (node, boot_id, attempt) = Default::default();
        Self::new(Holder { network, container_id, interface, node, pod, boot_id, attempt })
    }

    pub fn with_host_link(self, name: String, netns: u64) -> Self {
        Self { host_link: Some(HostLink { name, index: None, netns }), ..self }
    }

    pub fn is_stand_in(&self) -> bool {
        self.holder.attempt.is_empty()
    }

    /// The allocations that were given to the container. The other releases are of attempts that lost a race.
    pub fn bookings(&self) -> impl Iterator<Item = &Release> {
        let is_last_of_its_address = |release: &Release| {
            self.releases
                .iter()
                .rfind(|other| other.address == release.address)
                .is_some_and(|last| std::ptr::eq(last, release))
        };
        self.releases.iter().filter(move |release| {
            self.is_stand_in() || (self.addresses.contains(&release.address) && is_last_of_its_address(release))
        })
    }

    /// The allocations of the agent's reserve that it was given. Each becomes one of [`Self::bookings`] in time.
    pub fn reserved(&self) -> impl Iterator<Item = &Release> {
        self.releases.iter().filter(|release| release.is_reserve())
    }

    /// Gives it these addresses of the reserve.
    pub fn take_reserved(&mut self, reserved: &[Release]) {
        self.addresses = reserved.iter().map(|release| release.address).collect();
        self.releases = reserved.iter().flat_map(|it| [it.clone(), it.handed_to(&self.holder)]).collect();
    }

    /// Of two live records that claim one hostPort, the later has the greater. The kernel numbers links in order.
    pub fn sequence(&self) -> u32 {
        self.host_link.as_ref().and_then(|link| link.index).unwrap_or_default()
    }

    pub fn attachment(&self) -> Attachment {
        Attachment::of(&self.holder)
    }

    /// A file gains a line at each step, and its last whole line counts. An append needs no rename and no sync.
    pub(crate) fn to_line(&self) -> serde_json::Result<Vec<u8>> {
        serde_json::to_vec(self).map(|json| [json.as_slice(), b"\n"].concat())
    }

    pub(crate) fn from_lines(bytes: &[u8]) -> Loaded {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let parse = |line: &[u8]| match serde_json::from_slice::<Self>(line) {
            Ok(record) if record.version == FORMAT_VERSION => Some(Loaded::Whole(Box::new(record))),
            _ => (serde_json::from_slice::<Versioned>(line).ok()?.version > FORMAT_VERSION).then_some(Loaded::Newer),
        };
        bytes.rsplit(|byte| *byte == b'\n').find_map(parse).unwrap_or(Loaded::Damaged)
    }
}

/// `network:container id:interface`, and for a queued release `:attempt`. None of them can hold a colon.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RecordName(pub(crate) String);

impl RecordName {
    pub fn of(attachment: &Attachment) -> Self {
        let network = shorten(&attachment.network, LONGEST_NETWORK);
        Self(format!("{network}:{}:{}", shorten(&attachment.container_id, LONGEST_CONTAINER_ID), attachment.interface))
    }

    /// For a name that was seen in one of the folders.
    pub fn of_file(name: &str) -> Option<Self> {
        (!name.contains('/')).then(|| Self(name.to_owned()))
    }

    pub fn queued(record: &Record) -> Self {
        Self(format!("{}:{}", Self::of(&record.attachment()).0, record.holder.attempt))
    }

    pub(crate) fn is_on(&self, network: &str) -> bool {
        self.0.split(':').next() == Some(&shorten(network, LONGEST_NETWORK))
    }

    /// The part that all of a container's attachments to one network share, as they share a handle.
    pub fn container(&self) -> &str {
        self.0.match_indices(':').nth(1).map_or(&self.0, |(end, _)| &self.0[..end])
    }

    /// Whose record it is, unless the container id was too long to keep.
    pub fn attachment(&self, network: &str) -> Option<Attachment> {
        let mut parts = self.0.split(':').skip(1).map(str::to_owned);
        let container_id = parts.next().filter(|id| !id.contains(HASH_MARK))?;
        Some(Attachment { network: network.to_owned(), container_id, interface: parts.next()? })
    }
}

fn shorten(name: &str, longest: usize) -> String {
    if name.len() <= longest {
        return name.to_owned();
    }
    format!("{HASH_MARK}{}", HEXLOWER.encode(&digest(&SHA256, name.as_bytes()).as_ref()[..20]))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &str = concat!(
        r#"{"version":1,"holder":{"network":"pods","container_id":"c0ffee","interface":"eth0","node":"node-a","#,
        r#""pod":{"namespace":"shop","name":"web-0"},"boot_id":"b","attempt":"1f"},"#,
        r#""host_link":{"name":"calia4fc3c48bd8","index":7,"netns":4026531840},"endpoint_namespace":null,"delegate":null,"#,
        r#""releases":[{"address":"10.0.0.2","block":"10.0.0.0/26","stamp":1772618700000000001,"handle":"pods.c0ffee","#,
        r#""interface":"eth0","attempt":"1f"}],"addresses":["10.0.0.2"],"routes":["0.0.0.0/0"],"finished":true}"#,
        "\n",
    );

    #[test]
    fn format_1_is_read_and_written_byte_for_byte() {
        let Loaded::Whole(record) = Record::from_lines(FORMAT_1.as_bytes()) else { panic!("not read") };
        assert_eq!(record.releases[0].stamp, 1772618700000000001);
        assert_eq!(record.to_line().unwrap(), FORMAT_1.as_bytes());
    }

    #[test]
    fn a_file_cut_at_any_byte_gives_its_last_whole_line() {
        let first = FORMAT_1.replace("true", "false");
        let file = format!("{first}{FORMAT_1}");
        for length in 0..file.len() - 1 {
            let expected =
                if length < first.len() - 1 { Loaded::Damaged } else { Record::from_lines(first.as_bytes()) };
            assert_eq!(Record::from_lines(&file.as_bytes()[..length]), expected, "{length}");
        }
    }

    #[test]
    fn a_later_format_is_not_taken_for_damage() {
        assert_eq!(Record::from_lines(br#"{"version":2,"anything":"else"}"#), Loaded::Newer);
    }

    #[test]
    fn the_longest_names_still_make_a_file_name() {
        for (network, id) in [(LONGEST_NETWORK, LONGEST_CONTAINER_ID), (255, 255)] {
            let attachment =
                Attachment { network: "n".repeat(network), container_id: "c".repeat(id), interface: "i".repeat(15) };
            let mut record = Record::unknown(&attachment, None);
            record.holder.attempt = "0".repeat(16);
            let name = RecordName::queued(&record);
            assert!(name.0.len() <= 255 && name.is_on(&attachment.network) && !name.is_on("n"));
            assert_eq!(name.container(), RecordName::of(&attachment).container());
        }
    }
}
