use tortie_ipam::PodName;

use crate::error::Error;

const MAX_POD_NAME_LENGTH: usize = 253;

/// The keys of `CNI_ARGS` that mean something to us.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CniArgs {
    pub pod: Option<PodName>,
    pub pod_uid: Option<String>,
    pub ips: Vec<String>,
    pub mac: Option<String>,
    pub test_namespace: Option<String>,
}

impl CniArgs {
    /// Returns what could be read along with the first fault, since DEL goes on regardless.
    pub fn parse(text: &str) -> (Self, Option<Error>) {
        let (mut args, mut fault) = (Self::default(), None);
        let (mut namespace, mut name) = (None, None);
        for pair in text.split(';').map(str::trim).filter(|pair| !pair.is_empty()) {
            let Some((key, value)) = pair.split_once('=') else {
                fault.get_or_insert_with(|| format!("has {pair:?}, which lacks an =; write KEY=VALUE;KEY=VALUE"));
                continue;
            };
            let (key, value) = (key.trim(), value.trim());
            let slot = match key {
                "K8S_POD_NAMESPACE" => &mut namespace,
                "K8S_POD_NAME" => &mut name,
                "K8S_POD_UID" => &mut args.pod_uid,
                "CNI_TEST_NAMESPACE" => &mut args.test_namespace,
                "MAC" => &mut args.mac,
                "IP" => {
                    args.ips.extend(value.split(',').map(str::trim).filter(|ip| !ip.is_empty()).map(str::to_owned));
                    continue;
                }
                _ => continue,
            };
            if value.len() > MAX_POD_NAME_LENGTH || value.contains(|c: char| c == '/' || c.is_control()) {
                fault.get_or_insert_with(|| {
                    format!("has a {key} that is too long, or holds a / or a control character; correct it")
                });
            } else if !value.is_empty() {
                *slot = Some(value.to_owned());
            }
        }
        args.pod = namespace.zip(name).map(|(namespace, name)| PodName { namespace, name });
        (args, fault.map(|fault| Error::Environment(format!("CNI_ARGS {fault}"))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unknown_keys_and_stray_separators_are_passed_over() {
        let (args, fault) = CniArgs::parse("X=a=b; K8S_POD_NAMESPACE=shop;K8S_POD_NAME=web ;;IP=10.0.0.1, fd00::1;");
        assert!(fault.is_none());
        assert_eq!(args.pod.unwrap().to_string(), "shop/web");
        assert_eq!(args.ips, ["10.0.0.1", "fd00::1"]);
    }

    #[test]
    fn a_pod_needs_both_its_names() {
        assert_eq!(CniArgs::parse("K8S_POD_NAME=web;K8S_POD_NAMESPACE=").0.pod, None);
    }

    #[test]
    fn a_fault_is_reported_without_losing_the_rest() {
        let (args, fault) = CniArgs::parse("oops;K8S_POD_NAMESPACE=shop;K8S_POD_NAME=web");
        assert!(args.pod.is_some());
        assert!(fault.unwrap().to_string().contains("\"oops\""));
        assert!(CniArgs::parse("K8S_POD_NAME=../x").1.is_some());
    }
}
