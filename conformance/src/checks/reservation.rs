//! Tells from outside whether an address is booked, by having another pod ask for it with `IP=` in CNI_ARGS.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::lab::{Attached, Lab};
use crate::protocol::{AddResult, Pod};
use crate::verdict::{Step, Stop, Verdict, not_applicable};

pub struct Reservation<'a> {
    lab: &'a Lab<'a>,
    asker: Pod,
    address: IpAddr,
}

enum Answer {
    Granted,
    Ignored,
    Refused(String),
}

impl<'a> Reservation<'a> {
    /// Applies only where the answers mean something: the pod's address is refused, and one next to it is granted.
    pub fn of(lab: &'a Lab, owner: &Attached) -> Verdict<Self> {
        let reservation = Self { lab, asker: lab.pod()?, address: owner.addresses()?[0] };
        if matches!(reservation.ask(reservation.address)?, Answer::Refused(_)) {
            for flipped_bits in 1..8 {
                if matches!(reservation.ask(flip(reservation.address, flipped_bits))?, Answer::Granted) {
                    return Ok(reservation);
                }
            }
        }
        not_applicable("IP= in CNI_ARGS is not honoured, so bookings cannot be seen")
    }

    pub fn require_released(&self) -> Verdict {
        match self.ask(self.address)? {
            Answer::Granted => Ok(()),
            Answer::Ignored => Err(Stop::Fail(format!("a pod that asked for {} got another address", self.address))),
            Answer::Refused(why) => Err(Stop::Fail(format!("{} is still refused to others: {why}", self.address))),
        }
    }

    pub fn require_held(&self) -> Verdict {
        match self.ask(self.address)? {
            Answer::Granted => Err(Stop::Fail(format!("{} is in use, and was given to another pod", self.address))),
            Answer::Ignored | Answer::Refused(_) => Ok(()),
        }
    }

    fn ask(&self, address: IpAddr) -> Verdict<Answer> {
        let mut pod = self.lab.successor(&self.asker)?;
        pod.add_optional_arg(format!("IP={address}"));
        let reply = self.lab.runtime.try_add(&pod).preparing()?;
        let result = reply.object().ok().filter(|_| reply.status.success()).map(AddResult);
        self.lab.runtime.try_del(&pod, result.as_ref()).preparing()?;
        Ok(match result {
            Some(result) if result.pod_addresses().contains(&address) => Answer::Granted,
            Some(_) => Answer::Ignored,
            None => Answer::Refused(reply.complaint()),
        })
    }
}

fn flip(address: IpAddr, bits: u8) -> IpAddr {
    match address {
        IpAddr::V4(address) => Ipv4Addr::from_bits(address.to_bits() ^ u32::from(bits)).into(),
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() ^ u128::from(bits)).into(),
    }
}
