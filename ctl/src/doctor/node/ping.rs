//! ICMP echoes, many at once.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use nix::sys::socket::{AddressFamily, SockFlag, SockProtocol, SockType, socket};
use tokio::net::UdpSocket;
use tokio::time::{Instant, timeout_at};

const TRIES: usize = 6;
const PAUSE: Duration = Duration::from_millis(250);
/// ICMP's own, whose sequence number is the echo's index. A mark of this run follows it.
const HEADER: usize = 8;
const MARK: usize = 16;
const LARGEST: u32 = 65_535;

pub struct Echo {
    pub to: IpAddr,
    /// Of the whole IP packet.
    pub size: u32,
}

/// Says which were answered. It sends the others again, until `is_enough` or the tries run out.
pub async fn exchange(echoes: &[Echo], is_enough: impl Fn(&[bool]) -> bool) -> io::Result<Vec<bool>> {
    let for_family = |is_v4| echoes.iter().any(|echo| echo.to.is_ipv4() == is_v4).then(|| open(is_v4)).transpose();
    let (v4, v6) = (for_family(true)?, for_family(false)?);
    let mark = jiff::Timestamp::now().as_nanosecond().to_be_bytes();
    let mut answered = vec![false; echoes.len()];
    for _ in 0..TRIES {
        for (index, echo) in (0..).zip(echoes).filter(|(index, _)| !answered[usize::from(*index)]) {
            if let Some(socket) = if echo.to.is_ipv4() { &v4 } else { &v6 } {
                // One that the node itself refuses to send goes unanswered, like any other that is dropped.
                let _ =
                    timeout_at(Instant::now() + PAUSE, socket.send_to(&request(echo, mark, index), (echo.to, 0))).await;
            }
        }
        let deadline = Instant::now() + PAUSE;
        while !is_enough(&answered) {
            let either = async {
                tokio::select! { it = receive(v4.as_ref()) => it, it = receive(v6.as_ref()) => it }
            };
            let Ok(packet) = timeout_at(deadline, either).await else { break };
            if let Some(place) = index_in(&packet?, mark).and_then(|index| answered.get_mut(usize::from(index))) {
                *place = true;
            }
        }
        if is_enough(&answered) {
            break;
        }
    }
    Ok(answered)
}

/// A raw socket, or else the kind that `net.ipv4.ping_group_range` allows.
fn open(is_v4: bool) -> io::Result<UdpSocket> {
    let (family, protocol) =
        if is_v4 { (AddressFamily::Inet, SockProtocol::Icmp) } else { (AddressFamily::Inet6, SockProtocol::IcmpV6) };
    let of_type = |kind| socket(family, kind, SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK, protocol);
    let opened = of_type(SockType::Raw).or_else(|error| of_type(SockType::Datagram).map_err(|_| error));
    let opened =
        opened.map_err(|error| io::Error::other(format!("no ICMP socket ({error}); run this with CAP_NET_RAW")))?;
    UdpSocket::from_std(opened.into())
}

/// The start of the next packet.
async fn receive(socket: Option<&UdpSocket>) -> io::Result<Vec<u8>> {
    let Some(socket) = socket else { return std::future::pending().await };
    let mut start = [0; 128];
    let length = socket.recv(&mut start).await?;
    Ok(start[..length].to_vec())
}

fn request(echo: &Echo, mark: [u8; MARK], index: u16) -> Vec<u8> {
    let (kind, ip_header) = if echo.to.is_ipv4() { (8, 20) } else { (128, 40) };
    let mut message = [&[kind, 0, 0, 0, 0, 0], &index.to_be_bytes()[..], &mark].concat();
    message.resize((echo.size.min(LARGEST) as usize).saturating_sub(ip_header).max(HEADER + MARK), 0);
    // In IPv6 the kernel puts its own in.
    let word = |pair: &[u8]| u32::from(pair[0]) << 8 | u32::from(pair.get(1).copied().unwrap_or(0));
    let sum = message.chunks(2).map(word).fold(0, |sum, word| (sum + word) % 0xffff);
    message[2..4].copy_from_slice(&(!sum).to_be_bytes()[2..]);
    message
}

/// A raw IPv4 socket gives the IP header too, which starts with its version and its length in words.
fn index_in(packet: &[u8], mark: [u8; MARK]) -> Option<u16> {
    let first = usize::from(*packet.first()?);
    let message = packet.get(if first >> 4 == 4 { (first & 0xf) * 4 } else { 0 }..)?.get(..HEADER + MARK)?;
    (matches!(message[0], 0 | 129) && message[HEADER..] == mark).then(|| u16::from_be_bytes([message[6], message[7]]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_reply_to_this_run_counts_with_or_without_its_ip_header() {
        let mut message = request(&Echo { to: [192, 0, 2, 1].into(), size: 101 }, [7; MARK], 300);
        assert_eq!((message.len(), index_in(&message, [7; MARK])), (81, None));
        message[0] = 0;
        let whole = [&[0x45; 20], &message[..]].concat();
        assert_eq!([&message, &whole].map(|packet| index_in(packet, [7; MARK])), [Some(300); 2]);
        assert_eq!(index_in(&whole, [8; MARK]), None);
        assert!((0..44).all(|length| index_in(&whole[..length], [7; MARK]).is_none()));
    }
}
