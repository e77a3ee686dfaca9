//! Runs a program of our image on a chosen node, in a short-lived pod on the host's network.
//!
//! The pod is a copy of the agent's container: the same image, account, variables and folders.

mod pod;

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, sleep};
use tortie_datastore::kubernetes::{Api, ApiPath};

pub use self::pod::LABEL;
use self::pod::Progress;
use crate::cluster::{Cluster, Install};
use crate::error::{Error, Result};

/// Where an errand that asks for them finds the node's files.
pub const NODE_ROOT: &str = "/node";
const POLL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
#[group(id = "errands")]
pub struct Options {
    /// The image of the pods that work on the nodes [default: that of Tortie's DaemonSet]
    #[arg(long, value_name = "IMAGE")]
    pub image: Option<String>,
    /// How long to wait for each node
    #[arg(long, value_name = "SECONDS", default_value = "180", value_parser = clap::value_parser!(u32).range(1..))]
    node_timeout: u32,
}

/// What to run.
#[derive(Clone, Debug, Default)]
pub struct Errand {
    /// The program, found on the image's `PATH`, and its arguments. The kubelet expands nothing in them.
    pub command: Vec<String>,
    pub node_files: NodeFiles,
    /// Those beyond `NET_ADMIN` and `DAC_OVERRIDE`.
    pub capabilities: &'static [&'static str],
    /// Whether it sees the node's processes.
    pub host_pid: bool,
}

/// What an errand may do under [`NODE_ROOT`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NodeFiles {
    #[default]
    Hidden,
    Read,
    Write,
}

impl Errand {
    pub fn new<S: Into<String>>(command: impl IntoIterator<Item = S>) -> Self {
        Self { command: command.into_iter().map(Into::into).collect(), ..Self::default() }
    }
}

#[derive(Debug)]
pub struct Outcome {
    pub node: String,
    pub code: i64,
    /// Standard output and standard error, mixed.
    pub output: String,
}

impl Outcome {
    pub fn success(self) -> Result<Self> {
        if self.code == 0 { Ok(self) } else { Err(self.failure()) }
    }

    /// The last JSON object that starts a line, whatever the exit code.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        let text = format!("\n{}", self.output);
        let parse = |(at, _)| serde_json::Deserializer::from_str(text.get(at..)?).into_iter().next()?.ok();
        text.rmatch_indices("\n{").find_map(parse).ok_or_else(|| self.failure())
    }

    fn failure(&self) -> Error {
        let said = self.output.trim();
        let said = said.strip_prefix("error: ").unwrap_or(said);
        Error::Access(format!("on node {} (exit code {}): {said}", self.node, self.code))
    }
}

pub struct Errands {
    api: Api,
    /// Tortie's namespace, where the pods run.
    pub namespace: String,
    /// Tortie's, if it is installed.
    pub daemon_set: Option<Value>,
    image: Option<String>,
    pub patience: Duration,
}

impl Errands {
    /// Finds Tortie's DaemonSet in any namespace. Without one, `--image` is needed and the pods have no credentials.
    pub async fn new(cluster: &Cluster, options: &Options) -> Result<Self> {
        let ours = ApiPath::new(["apis", "apps", "v1", "daemonsets"]);
        let ours = ours.with_query("labelSelector", Install::SELECTOR);
        let daemon_set = cluster.list::<Value>(ours, |_| true).await?.into_iter().next();
        if daemon_set.is_none() && options.image.is_none() {
            return Err(Error::Input("the cluster has no DaemonSet of Tortie's; install it, or pass --image".into()));
        }
        let namespace = daemon_set.as_ref().and_then(|set| set["metadata"]["namespace"].as_str());
        Ok(Self {
            api: cluster.api.clone(),
            namespace: namespace.unwrap_or("kube-system").to_owned(),
            daemon_set,
            image: options.image.clone(),
            patience: Duration::from_secs(options.node_timeout.into()),
        })
    }

    /// Gives an outcome whenever the program ran, even if it failed.
    pub async fn run(&self, node: &str, errand: &Errand) -> Result<Outcome> {
        let template = self.daemon_set.as_ref().map_or(&Value::Null, |set| &set["spec"]["template"]["spec"]);
        let pod = pod::manifest(template, self.image.as_deref(), node, errand, self.patience);
        self.clear_finished(node).await?;
        let created: Value = self.api.create(&self.pods([]), &pod).await?.unwrap_or_default();
        let name = created["metadata"]["name"].as_str().unwrap_or_default();
        let outcome = self.follow(node, name).await;
        let deleted = self.api.delete(&self.pods([name])).await;
        let outcome = outcome?;
        deleted?;
        Ok(outcome)
    }

    async fn follow(&self, node: &str, name: &str) -> Result<Outcome> {
        let deadline = Instant::now() + self.patience;
        loop {
            let pod: Option<Value> = self.api.get(&self.pods([name])).await?;
            let cause = match pod.as_ref().map_or(Progress::Stuck("it was deleted".into()), Progress::of) {
                Progress::Ended(code) => {
                    let output = self.api.text(&self.pods([name, "log"])).await?;
                    return Ok(Outcome { node: node.to_owned(), code, output });
                }
                Progress::Stuck(cause) => cause,
                Progress::Waiting(cause) if Instant::now() >= deadline => {
                    format!("{cause} after {:?}; check the node's kubelet, or raise --node-timeout", self.patience)
                }
                Progress::Waiting(_) => {
                    sleep(POLL).await;
                    continue;
                }
            };
            return Err(Error::Access(format!("a pod did not do its work on node {node}: {cause}")));
        }
    }

    /// Removes what a killed run left. A pod that has just ended may be another run's, which has yet to read it.
    async fn clear_finished(&self, node: &str) -> Result<()> {
        let ours = self.pods([]).with_query("labelSelector", LABEL);
        let ours = ours.with_query("fieldSelector", &format!("spec.nodeName={node}"));
        let list: Value = self.api.get(&ours).await?.unwrap_or_default();
        let pods = list["items"].as_array().into_iter().flatten();
        for pod in pods.filter(|pod| pod::is_abandoned(pod, jiff::Timestamp::now())) {
            self.api.delete(&self.pods(pod["metadata"]["name"].as_str())).await?;
        }
        Ok(())
    }

    fn pods<'a>(&'a self, rest: impl IntoIterator<Item = &'a str>) -> ApiPath {
        ApiPath::new(["api", "v1", "namespaces", &self.namespace, "pods"].into_iter().chain(rest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_result_is_found_among_notices() {
        let read = |output: &str| Outcome { node: "a".into(), code: 1, output: output.into() }.json::<Value>();
        assert_eq!(read("note\n{\n  \"a\": 1\n}\n{oops\n").unwrap(), serde_json::json!({"a": 1}));
        assert_eq!(read("error: no room\n").unwrap_err().to_string(), "on node a (exit code 1): no room");
    }
}
