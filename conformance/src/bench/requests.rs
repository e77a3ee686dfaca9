//! Counts a datastore's requests by its own metrics, which include those of a plugin's agent.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, ensure};

const PATIENCE: Duration = Duration::from_secs(30);
const LONGEST_PAGE: u64 = 64 << 20;
const COUNTERS: [&str; 2] = ["grpc_server_started_total{", "apiserver_request_total{"];
/// The servers' own housekeeping, and watches, which outlast any call.
const LEFT_OUT: [&str; 7] = [
    r#"resource="""#,
    r#"resource="leases""#,
    r#"resource="endpoints""#,
    r#"resource="endpointslices""#,
    r#"verb="WATCH""#,
    r#"grpc_type="bidi_stream""#,
    r#"grpc_service="etcdserverpb.Maintenance""#,
];

#[derive(Clone, Debug, PartialEq)]
pub struct MetricsUrl {
    server: SocketAddr,
    path: String,
}

impl MetricsUrl {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let advice = "write http://IP:PORT/metrics; for an API server, use the address of kubectl proxy";
        let rest =
            text.strip_prefix("http://").filter(|rest| rest.bytes().all(|it| it.is_ascii_graphic())).ok_or(advice)?;
        let (server, path) = rest.split_once('/').filter(|(_, path)| !path.is_empty()).unwrap_or((rest, "metrics"));
        let server = server.trim_end_matches('/').replace("localhost", "127.0.0.1").parse().map_err(|_| advice)?;
        Ok(Self { server, path: path.to_owned() })
    }

    pub fn requests(&self) -> anyhow::Result<f64> {
        let Self { server, path } = self;
        let page = self.page().with_context(|| format!("cannot read http://{server}/{path}; it may need --forward"))?;
        total(&page).with_context(|| format!("http://{server}/{path} has no request counter of etcd or the API server"))
    }

    fn page(&self) -> anyhow::Result<String> {
        let (mut stream, mut page) = (TcpStream::connect_timeout(&self.server, PATIENCE)?, String::new());
        stream.set_read_timeout(Some(PATIENCE))?;
        // Version 1.0, so that the page does not come in chunks.
        stream.write_all(format!("GET /{} HTTP/1.0\r\nHost: {}\r\n\r\n", self.path, self.server).as_bytes())?;
        stream.take(LONGEST_PAGE).read_to_string(&mut page)?;
        let status = page.lines().next().unwrap_or_default();
        ensure!(status.contains(" 200"), "it answers {status:?}");
        Ok(page)
    }
}

fn total(page: &str) -> Option<f64> {
    let counters = page.lines().filter(|line| COUNTERS.iter().any(|name| line.starts_with(name)));
    let has_label =
        |line: &str, label: &str| ["{", ","].iter().any(|before| line.contains(&format!("{before}{label}")));
    let value = |line: &str| match line.rsplit(' ').next()?.parse::<f64>().ok()? {
        _ if LEFT_OUT.iter().any(|label| has_label(line, label)) => Some(0.0),
        count => Some(count),
    };
    counters.filter_map(value).reduce(|sum, count| sum + count)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_for_objects_count_and_housekeeping_does_not() {
        let page = r#"apiserver_request_total{resource="pods",subresource="",verb="GET"} 1.5e+03
apiserver_request_total{resource="",subresource="/readyz",verb="GET"} 70
apiserver_request_total{resource="pods",subresource="",verb="WATCH"} 9
grpc_server_started_total{grpc_method="Txn",grpc_type="unary"} 4
grpc_server_handled_total{grpc_method="Txn",grpc_type="unary"} 4"#;
        assert_eq!([total(page), total("up 1")], [Some(1504.0), None]);
    }

    #[test]
    fn a_url_needs_an_address_and_plain_http() {
        let plain = MetricsUrl::parse("http://127.0.0.1:2379/metrics");
        assert!(
            plain.is_ok()
                && ["http://localhost:2379", "http://127.0.0.1:2379/"].iter().all(|it| MetricsUrl::parse(it) == plain)
        );
        assert!(
            ["https://127.0.0.1:1/", "http://etcd:2379", "http://127.0.0.1:1/a b"]
                .iter()
                .all(|it| MetricsUrl::parse(it).is_err())
        );
    }
}
