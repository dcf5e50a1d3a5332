//! Connections, until they have had their answer or become a session. A slow or silent one cannot keep others out.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::map_response;
use axum::response::Response;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

/// For the whole of a connection: its request's headers and body, and the answer.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// How many may be open besides one for each session. A process often has 1,024 file descriptors.
const SPARE_CONNECTIONS: usize = 256;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

pub async fn accept(listener: TcpListener, router: Router, max_sessions: usize) -> ! {
    let router = router.layer(map_response(close_afterwards));
    let mut open: VecDeque<JoinHandle<()>> = VecDeque::new();
    let mut most = 0;
    loop {
        let accepted = listener.accept().await;
        open.retain(|connection| !connection.is_finished());
        if open.is_empty() {
            most = max_sessions + SPARE_CONNECTIONS;
        }
        match accepted {
            Ok((stream, _)) => open.push_back(tokio::spawn(serve(stream, router.clone()))),
            Err(error) if matches!(error.kind(), ErrorKind::ConnectionAborted | ErrorKind::ConnectionReset) => {}
            // File descriptors have run out, and the sessions' plugins need some too.
            Err(_) => {
                most = open.len().div_ceil(2);
                sleep(PAUSE_AFTER_ERROR).await;
            }
        }
        for oldest in open.drain(..open.len().saturating_sub(most.max(1))) {
            oldest.abort();
            let _ = oldest.await;
        }
    }
}

/// Returns at an upgrade, after which the session's own limits hold.
async fn serve(stream: TcpStream, router: Router) {
    let _ = stream.set_nodelay(true);
    let connection = http1::Builder::new().serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    let _ = timeout(REQUEST_TIMEOUT, connection.with_upgrades()).await;
}

/// A second request on the connection could run into the first one's time limit.
async fn close_afterwards(mut response: Response) -> Response {
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}
