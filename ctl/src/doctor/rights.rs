//! The rights that each of our accounts needs, and the API server's word on whether it has them.

use futures_util::future::try_join_all;
use serde_json::{Value, json};
use tortie_datastore::Error;
use tortie_datastore::kubernetes::{Api, ApiPath};

use super::report::Fault;

const CALICO_V1: &str = "crd.projectcalico.org";

/// Verbs, resources and their API group. With no group they are Calico's, and needed only on the Kubernetes datastore.
type Rule = (&'static str, &'static str, Option<&'static str>);

pub struct Role {
    holder: &'static str,
    /// The ClusterRole that grants the rules in our manifests.
    name: &'static str,
    rules: &'static [Rule],
}

pub const PLUGIN: Role = Role {
    holder: "the plugin",
    name: "tortie-plugin",
    rules: &[
        ("get", "namespaces nodes pods", Some("")),
        ("patch", "pods/status", Some("")),
        ("get", "clusterinformations ipamconfigs", None),
        ("list", "ippools ipreservations", None),
        ("get list create update delete", "blockaffinities ipamblocks ipamhandles", None),
    ],
};

pub const AGENT: Role = Role {
    holder: "the agent",
    name: "tortie-agent",
    rules: &[
        ("get list watch", "namespaces nodes pods", Some("")),
        ("patch", "nodes/status pods/status", Some("")),
        ("create", "events", Some("")),
        ("list watch", "networkpolicies", Some("networking.k8s.io")),
        ("get", "clusterinformations ipamconfigs", None),
        ("list", "ipreservations", None),
        ("list watch", "felixconfigurations globalnetworkpolicies networkpolicies ippools", None),
        ("get list watch create update delete", "blockaffinities ipamblocks ipamhandles", None),
    ],
};

/// Who is asked about.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    Caller,
    Account { namespace: &'a str, name: &'a str },
}

pub struct Right {
    words: String,
    attributes: Value,
}

impl Right {
    fn new(verb: &str, resource: &str, group: &str) -> Self {
        let (resource, part) = resource.split_once('/').unwrap_or((resource, ""));
        let words = format!("{verb} {}", [resource, group].join(".").trim_end_matches('.'));
        let words = [&words, part].join("/").trim_end_matches('/').to_owned();
        Self { words, attributes: json!({"verb": verb, "group": group, "resource": resource, "subresource": part}) }
    }

    /// On one object.
    pub fn named(verb: &str, resource: &str, group: &str, namespace: &str, name: &str) -> Self {
        let Self { words, mut attributes } = Self::new(verb, resource, group);
        (attributes["namespace"], attributes["name"]) = (namespace.into(), name.into());
        Self { words: format!("{words} {name}"), attributes }
    }
}

impl Role {
    pub async fn faults(&self, api: &Api, subject: Subject<'_>, is_datastore: bool) -> Result<Vec<Fault>, Error> {
        let calico = if is_datastore { Some(calico_group(api).await?) } else { None };
        let role = format!("ClusterRole {}", self.name);
        lacking(api, subject, self.rights(calico), self.holder, &role).await
    }

    fn rights(&self, calico: Option<&str>) -> Vec<Right> {
        let mut rights = Vec::new();
        for (verbs, resources, group) in self.rules {
            let Some(group) = group.or(calico) else { continue };
            for resource in resources.split(' ') {
                let resource =
                    if resource == "ipamconfigs" && group != CALICO_V1 { "ipamconfigurations" } else { resource };
                rights.extend(verbs.split(' ').map(|verb| Right::new(verb, resource, group)));
            }
        }
        rights
    }
}

/// One fault that names all the rights that are missing, if any is.
pub async fn lacking(
    api: &Api,
    subject: Subject<'_>,
    rights: Vec<Right>,
    holder: &str,
    role: &str,
) -> Result<Vec<Fault>, Error> {
    let answers = try_join_all(rights.iter().map(|right| may(api, subject, right))).await?;
    let denied: Vec<_> = rights.iter().zip(answers).filter(|(_, may)| !may).map(|(it, _)| it.words.as_str()).collect();
    let account = match subject {
        Subject::Caller => String::new(),
        Subject::Account { namespace, name } => format!(" (service account {namespace}/{name})"),
    };
    let fault = Fault::new(
        format!("{holder}{account} may not {}", denied.join(", ")),
        format!("apply Tortie's manifest or chart again, which restores the {role} and its binding"),
    );
    Ok(Vec::from_iter((!denied.is_empty()).then_some(fault)))
}

/// Anyone whom the server knows may ask this, so a refusal is of the credentials themselves.
pub async fn try_credentials(api: &Api) -> Result<(), Error> {
    may(api, Subject::Caller, &Right::new("get", "pods", "")).await.map(drop)
}

async fn may(api: &Api, subject: Subject<'_>, right: &Right) -> Result<bool, Error> {
    let mut spec = json!({"resourceAttributes": right.attributes});
    let mut collection = "selfsubjectaccessreviews";
    if let Subject::Account { namespace, name } = subject {
        collection = "subjectaccessreviews";
        spec["user"] = format!("system:serviceaccount:{namespace}:{name}").into();
        spec["groups"] =
            json!(["system:authenticated", "system:serviceaccounts", format!("system:serviceaccounts:{namespace}")]);
    }
    let path = ApiPath::new(["apis", "authorization.k8s.io", "v1", collection]);
    let review: Option<Value> = api.create(&path, &json!({"spec": spec})).await?;
    Ok(review.is_some_and(|review| review["status"]["allowed"] == true))
}

async fn calico_group(api: &Api) -> Result<&'static str, Error> {
    let served: Value = api.get(&ApiPath::new(["apis", CALICO_V1, "v1"])).await?.unwrap_or_default();
    let has_blocks = served["resources"].as_array().is_some_and(|all| all.iter().any(|it| it["name"] == "ipamblocks"));
    Ok(if has_blocks { CALICO_V1 } else { "projectcalico.org" })
}
