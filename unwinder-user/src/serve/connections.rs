//! Accepts connections, within bounds: the agent needs its open files for sampling.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

const MOST_CONNECTIONS: usize = 128;
/// A connection on which no request comes for this long is closed.
const IDLE: Duration = Duration::from_secs(20);

pub async fn accept(mut listener: TcpListener, routes: Router) -> Infallible {
    let room = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(64 * 1024);
    loop {
        let place = room.clone().acquire_owned().await;
        // Unlike the listener's own method, this one waits out errors.
        let (stream, _) = Listener::accept(&mut listener).await;
        let service = TowerToHyperService::new(routes.clone());
        let connection = http.serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move {
            if let Err(error) = connection.await {
                log::debug!(error:%; "a connection broke off");
            }
            drop(place);
        });
    }
}
