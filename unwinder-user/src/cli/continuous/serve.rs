//! `unwinder serve`: the web page and the API, without an agent.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};

use super::store::{StoreArgs, explain};
use crate::agent::{Metrics, values};
use crate::serve::{Server, Token};
use crate::store::Reader;

const TOKEN_VARIABLE: &str = "UNWINDER_TOKEN";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    store: StoreArgs,
    /// A port on loopback, or an address and port, which then needs a token
    #[arg(long, value_name = "ADDR", value_parser = values::address, default_value = "7070")]
    listen: SocketAddr,
    /// A file with the token that each request must carry [default: $UNWINDER_TOKEN, or none]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let folder = args.store.folder(None);
    Reader::open(&folder).map_err(|error| explain(&folder, error))?;
    let server = bind(args.listen, args.token_file.as_deref())?;
    let greeting = format!("Serving {} at {}", folder.display(), server.url()?);
    server.run(folder, Metrics::new(false).into(), async {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        eprintln!("{greeting}");
        tokio::select! { _ = terminate.recv() => Ok(()), _ = interrupt.recv() => Ok(()) }
    })?;
    Ok(ExitCode::SUCCESS)
}

pub fn bind(address: SocketAddr, token_file: Option<&Path>) -> Result<Server> {
    let read = |file: &Path| {
        let token = std::fs::read_to_string(file).map_err(Into::into);
        (token.and_then(|token| Token::new(&token)))
            .with_context(|| format!("cannot use the token in {}", file.display()))
    };
    let from_variable = || {
        let token = std::env::var(TOKEN_VARIABLE).ok().filter(|token| !token.is_empty())?;
        Some(Token::new(&token).context(format!("cannot use {TOKEN_VARIABLE}")))
    };
    Server::bind(address, token_file.map(read).or_else(from_variable).transpose()?)
}
