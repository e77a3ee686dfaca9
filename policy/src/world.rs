//! The cluster's pods, namespaces and policies.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use ipnetwork::IpNetwork;

use crate::intern::Pool;
use crate::{Direction, Id, Labels, Name, NamedPort, Namespace, Pod, Policy, Records, claims};

#[derive(Debug, Default)]
pub struct World {
    namespaces: BTreeMap<Name, Namespace>,
    pods: BTreeMap<Id, Arc<Pod>>,
    policies: BTreeMap<Id, Arc<Policy>>,
    claimants: BTreeMap<IpAddr, Vec<Arc<Pod>>>,
    names: Pool<str>,
    labels: Pool<[(Name, Name)]>,
    ports: Pool<[NamedPort]>,
}

impl World {
    pub fn put_namespace(&mut self, namespace: Namespace) {
        self.namespaces.insert(namespace.name.clone(), namespace);
    }

    pub fn remove_namespace(&mut self, name: &str) {
        self.namespaces.remove(name);
    }

    pub fn put_pod(&mut self, mut pod: Pod) {
        self.remove_pod(&pod.id);
        self.intern(&mut pod);
        let pod = Arc::new(pod);
        for address in pod.claimed_addresses() {
            self.claimants.entry(address).or_insert_with(|| Vec::with_capacity(1)).push(pod.clone());
        }
        self.pods.insert(pod.id.clone(), pod);
    }

    pub fn remove_pod(&mut self, id: &Id) {
        let Some(pod) = self.pods.remove(id) else { return };
        for address in pod.claimed_addresses() {
            let Some(claimants) = self.claimants.get_mut(&address) else { continue };
            claimants.retain(|other| other.id != *id);
            if claimants.is_empty() {
                self.claimants.remove(&address);
            }
        }
    }

    pub fn put_policy(&mut self, policy: Policy) {
        self.policies.insert(policy.id.clone(), Arc::new(policy));
    }

    pub fn remove_policy(&mut self, id: &Id) {
        self.policies.remove(id);
    }

    pub fn namespace(&self, name: &str) -> Option<&Namespace> {
        self.namespaces.get(name)
    }

    pub fn pod(&self, id: &Id) -> Option<&Arc<Pod>> {
        self.pods.get(id)
    }

    pub fn policy(&self, id: &Id) -> Option<&Arc<Policy>> {
        self.policies.get(id)
    }

    pub fn namespaces(&self) -> impl ExactSizeIterator<Item = &Namespace> {
        self.namespaces.values()
    }

    pub fn pods(&self) -> impl ExactSizeIterator<Item = &Arc<Pod>> {
        self.pods.values()
    }

    pub fn policies(&self) -> impl ExactSizeIterator<Item = &Arc<Policy>> {
        self.policies.values()
    }

    pub fn policies_in(&self, namespace: &str) -> impl Iterator<Item = &Arc<Policy>> {
        let from_first = self.policies.range(Id::new(namespace, "")..).map(|(_, policy)| policy);
        from_first.take_while(move |policy| *policy.id.namespace == *namespace)
    }

    /// The policies that isolate a pod in one direction, by name.
    pub fn isolating(&self, pod: &Pod, direction: Direction) -> impl Iterator<Item = &Arc<Policy>> {
        self.policies_in(&pod.id.namespace).filter(move |policy| policy.isolates(pod, direction))
    }

    /// The live pod with the best claim to an address.
    pub fn owner(&self, address: IpAddr, records: &dyn Records) -> Option<&Arc<Pod>> {
        claims::owner(self.claimants(address), address, records)
    }

    /// The addresses that a pod shows and that are taken to be its own.
    pub fn addresses_of(&self, pod: &Pod, records: &dyn Records) -> Vec<IpAddr> {
        let is_own = |address: &IpAddr| self.owner(*address, records).is_some_and(|owner| owner.id == pod.id);
        pod.claimed_addresses().filter(is_own).collect()
    }

    pub(crate) fn claimants(&self, address: IpAddr) -> &[Arc<Pod>] {
        self.claimants.get(&address).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn claimed_in(&self, network: IpNetwork) -> impl Iterator<Item = IpAddr> {
        let from_first = self.claimants.range(network.network()..).map(|(address, _)| *address);
        from_first.take_while(move |address| network.contains(*address))
    }

    pub(crate) fn namespace_labels(&self, name: &str) -> Option<&Labels> {
        self.namespace(name).map(|namespace| &namespace.labels)
    }

    fn intern(&mut self, pod: &mut Pod) {
        self.names.share(&mut pod.id.namespace);
        self.names.share(&mut pod.node);
        for (key, value) in Arc::make_mut(&mut pod.labels.0) {
            self.names.share(key);
            self.names.share(value);
        }
        self.labels.share(&mut pod.labels.0);
        self.ports.share(&mut pod.ports);
    }
}
