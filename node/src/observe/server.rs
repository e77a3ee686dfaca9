//! `/livez`, `/readyz` and `/metrics`.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{FuturesUnordered, StreamExt};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use crate::agent::Agent;
use crate::error::Error;

const MAX_CONNECTIONS: usize = 64;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REQUEST_BYTES: usize = 16 << 10;
const PLAIN_TEXT: &str = "text/plain; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn serve(agent: &Agent) -> Result<Infallible, Error> {
    let address = agent.settings.listen;
    let listener = TcpListener::bind(address).await.map_err(|error| {
        Error::Refused(format!("cannot listen on {address}: {error}; set TORTIE_LISTEN to a free address of this node"))
    })?;
    let mut connections = FuturesUnordered::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, _)) => connections.push(converse(agent, stream)),
                // Out of file descriptors, most likely. Trying again at once would spin.
                Err(_) => sleep(Duration::from_millis(100)).await,
            },
            Some(()) = connections.next() => {}
        }
    }
}

async fn converse(agent: &Agent, stream: TcpStream) {
    let service =
        service_fn(async |request: Request<Incoming>| Ok::<_, Infallible>(answer(agent, request.uri().path())));
    let mut server = http1::Builder::new();
    let connection =
        server.keep_alive(false).max_buf_size(MAX_REQUEST_BYTES).serve_connection(TokioIo::new(stream), service);
    let _ = timeout(CONNECTION_TIMEOUT, connection).await;
}

fn answer(agent: &Agent, path: &str) -> Response<Full<Bytes>> {
    let (status, kind, body) = match path {
        // Every task runs on this thread, so an answer shows that none is stuck on it.
        "/livez" => (StatusCode::OK, PLAIN_TEXT, "ok\n".to_owned()),
        "/readyz" => match agent.health.problems().as_slice() {
            [] => (StatusCode::OK, PLAIN_TEXT, "ok\n".to_owned()),
            problems => {
                let lines = problems.iter().map(|problem| tortie_datastore::printable(problem) + "\n");
                (StatusCode::SERVICE_UNAVAILABLE, PLAIN_TEXT, lines.collect())
            }
        },
        "/metrics" => match agent.metrics.encode() {
            Ok(text) => (StatusCode::OK, OPEN_METRICS, text),
            Err(_) => (StatusCode::INTERNAL_SERVER_ERROR, PLAIN_TEXT, "a metric cannot be encoded\n".to_owned()),
        },
        _ => (StatusCode::NOT_FOUND, PLAIN_TEXT, "try /livez, /readyz or /metrics\n".to_owned()),
    };
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}
