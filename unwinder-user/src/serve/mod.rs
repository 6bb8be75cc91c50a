//! The web page and the JSON API over a store. docs/api.md describes them.

mod api;
mod connections;
mod guard;
mod query;
mod routes;

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

pub use guard::Token;

use crate::agent::Metrics;

/// Bound to its address, but not yet answering.
pub struct Server {
    listener: TcpListener,
    token: Option<Token>,
}

impl Server {
    pub fn bind(address: SocketAddr, token: Option<Token>) -> Result<Self> {
        ensure!(
            address.ip().to_canonical().is_loopback() || token.is_some(),
            "{address} can be reached from other machines, so it needs a token: put one in a file \
             and add --token-file FILE, or set UNWINDER_TOKEN"
        );
        let listener = TcpListener::bind(address).with_context(|| {
            format!("cannot listen on {address} (choose another with --listen)")
        })?;
        listener.set_nonblocking(true)?;
        Ok(Self { listener, token })
    }

    pub fn url(&self) -> Result<String> {
        Ok(format!("http://{}/", self.listener.local_addr()?))
    }

    /// Answers requests on this thread until `stop` is done.
    pub fn run(
        self,
        store: PathBuf,
        metrics: Arc<Metrics>,
        stop: impl Future<Output = std::io::Result<()>>,
    ) -> Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let outcome = runtime.block_on(async {
            let listener = tokio::net::TcpListener::from_std(self.listener)?;
            let routes = routes::all(store, metrics, self.token);
            tokio::select! {
                biased;
                stopped = stop => stopped,
                never = connections::accept(listener, routes) => match never {},
            }
        });
        runtime.shutdown_background();
        Ok(outcome?)
    }
}
