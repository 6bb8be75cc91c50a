//! `unwinder agent`: sample all the time, into the store and on to other back ends.

use std::io::Write;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};

use super::serve;
use super::store::{StoreArgs, explain};
use crate::agent::config::Config;
use crate::agent::{Intervals, Keeper, Labels, Metrics, Unsaved, logging, values};
use crate::capture::{Options, Target};
use crate::cli::failure::Failure;
use crate::cli::recording::{End, Recording};
use crate::cli::target::TargetArgs;
use crate::export::{Client, Destination, Exporter, Protocol};
use crate::formats::{self, Format};
use crate::profile::{Mode, Profile, ViewOptions};
use crate::serve::Server;
use crate::store::{Retention, Writer};

const RATE: u32 = 19;
const INTERVAL: Duration = Duration::from_secs(10);
const RETAIN: Duration = Duration::from_secs(30 * 24 * 3600);
const MAX_SIZE: u64 = 2_000_000_000;
/// The status of a profiler that failed, where 1 could be its command's.
const PROFILER_FAILED: u8 = 125;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo unwinder agent --listen 7070
  sudo unwinder agent --otlp http://collector:4318 --label region=eu
  sudo unwinder query --since 03:10 --until 03:15 --where service=api")]
#[command(group(clap::ArgGroup::new("target")))]
pub struct Args {
    #[command(flatten)]
    store: StoreArgs,
    /// Samples a second for each running thread [default: 19]
    #[arg(short, long, short_alias = 'F', value_name = "HZ", value_parser = values::rate)]
    rate: Option<u32>,
    /// What to count: cpu, wall, off-cpu, gil or gil-wait [default: cpu]
    #[arg(long, value_parser = values::mode)]
    mode: Option<Mode>,
    /// Show asyncio's tasks, as `record` does
    #[arg(long = "async")]
    tasks: bool,
    /// How often to store a profile [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = values::interval)]
    interval: Option<Duration>,
    /// How long to keep profiles [default: 30d]
    #[arg(long, value_name = "TIME", value_parser = values::span)]
    retain: Option<Duration>,
    /// How large the store may grow before its oldest data goes [default: 2GB]
    #[arg(long, value_name = "BYTES", value_parser = values::store_size)]
    max_size: Option<u64>,
    /// Add a label to every sample; may be repeated
    #[arg(long, value_name = "K=V", value_parser = values::label)]
    label: Vec<(String, String)>,
    /// Serve the web page, the API and /metrics: on a port of loopback, or with a token on any address
    #[arg(long, value_name = "ADDR", value_parser = values::address)]
    listen: Option<SocketAddr>,
    /// A file with the token that each request must carry [default: $UNWINDER_TOKEN, or none]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Send OTLP profiles to this HTTP receiver [default: $OTEL_EXPORTER_OTLP_ENDPOINT, or none]
    #[arg(long, value_name = "URL")]
    otlp: Option<String>,
    /// Push profiles to this Pyroscope server
    #[arg(long, value_name = "URL")]
    pyroscope: Option<String>,
    /// A TOML file of settings; a flag wins over it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// [default: text]
    #[arg(long, value_name = "FORMAT")]
    log_format: Option<logging::Format>,
    /// [default: info]
    #[arg(long, value_name = "LEVEL")]
    log_level: Option<logging::Level>,
    #[command(flatten)]
    target: TargetArgs,
}

pub fn run(args: Args) -> ExitCode {
    let failed = if args.target.command.is_empty() { 1 } else { PROFILER_FAILED };
    start(args).unwrap_or_else(|error| Failure::report(&error, failed))
}

fn start(args: Args) -> Result<ExitCode> {
    let mut file = args.config.as_deref().map(Config::read).transpose()?.unwrap_or_default();
    let log_format = args.log_format.or(file.log_format).unwrap_or_default();
    logging::start(log_format, args.log_level.or(file.log_level).unwrap_or_default());
    file.otlp.url = args.otlp.or(file.otlp.url);
    file.pyroscope.url = args.pyroscope.or(file.pyroscope.url);
    file.labels.extend(args.label);

    // Whatever can be refused is, before the store is touched.
    let mut clients = Vec::new();
    for (protocol, settings) in [(Protocol::Otlp, file.otlp), (Protocol::Pyroscope, file.pyroscope)]
    {
        let destination =
            Destination::resolve(protocol, settings, &|name| std::env::var(name).ok())?;
        clients.extend(destination.map(Client::new).transpose()?);
    }
    let token_file = args.token_file.or(file.token_file);
    let bind = |address| serve::bind(address, token_file.as_deref());
    let server = args.listen.or(file.listen).map(bind).transpose()?;

    let folder = args.store.folder(file.store);
    let retention = Retention {
        age: args.retain.or(file.retain).unwrap_or(RETAIN),
        bytes: args.max_size.or(file.max_size).unwrap_or(MAX_SIZE),
    };
    let metrics = Arc::new(Metrics::new(true));
    let keeper = keep(&folder, retention, clients, &metrics)?;
    server.map(|server| serve_beside(server, &folder, &metrics)).transpose()?;

    let rate = args.rate.or(file.rate).unwrap_or(RATE);
    let mode = args.mode.or(file.mode).unwrap_or_default();
    let tasks = args.tasks || file.tasks;
    let options = args.target.options(args.target.target().unwrap_or(Target::Host));
    let mut recording = Recording::start(&args.target, &Options { rate, mode, tasks, ..options })?;
    let length = args.interval.or(file.interval).unwrap_or(INTERVAL);
    let mut intervals = Intervals::new(length, Labels::new(file.labels), &keeper, metrics);
    let interval = humantime::format_duration(length);
    log::info!(store:% = folder.display(), rate, interval:%; "sampling");

    // What was sampled is stored even if the recording broke off.
    let end = loop {
        match recording.run_for(intervals.time_left()) {
            Ok(End::TimeIsUp) if !keeper.has_stopped() => intervals.close(&mut recording.capture),
            end => break end,
        }
    };
    recording.stop(*end.as_ref().unwrap_or(&End::TimeIsUp));
    intervals.close(&mut recording.capture);
    keeper.finish().map_err(|unsaved| rescue(&folder, unsaved))?;
    let stats = recording.capture.stats();
    log::info!(samples = stats.samples, complete = stats.complete, lost = stats.lost; "stopped");
    end?;
    recording.finish()
}

fn keep(
    folder: &Path,
    retention: Retention,
    clients: Vec<Client>,
    metrics: &Arc<Metrics>,
) -> Result<Keeper> {
    let writer = Writer::open(folder, retention).map_err(|error| explain(folder, error))?;
    let export = |client: Client| {
        let counters = metrics.of_exporter(client.protocol());
        Exporter::start(client, folder, counters).map_err(|error| explain(folder, error))
    };
    let exporters = clients.into_iter().map(export).collect::<Result<_>>()?;
    Keeper::start(writer, exporters, metrics.clone()).context("cannot start a thread")
}

/// The server ends with the process.
fn serve_beside(server: Server, folder: &Path, metrics: &Arc<Metrics>) -> Result<()> {
    log::info!(url = server.url()?; "serving");
    let (folder, metrics) = (folder.to_owned(), metrics.clone());
    let serve = move || {
        if let Err(error) = server.run(folder, metrics, std::future::pending()) {
            log::error!(error:%; "the web server has failed; sampling goes on");
        }
    };
    std::thread::Builder::new().name("serve".into()).spawn(serve)?;
    Ok(())
}

/// Saves what the store could not take, and says where.
fn rescue(folder: &Path, Unsaved { error, intervals }: Unsaved) -> anyhow::Error {
    let (error, count) = (explain(folder, error), intervals.len());
    let profile = Profile::merge(intervals);
    let save = |elsewhere: &PathBuf| -> Result<PathBuf> {
        let mut bytes = Vec::new();
        formats::write(&profile, Format::Pprof, &ViewOptions::default(), &mut bytes)?;
        let mut file =
            tempfile::Builder::new().prefix("unwinder-").suffix(".pb.gz").tempfile_in(elsewhere)?;
        file.write_all(&bytes)?;
        Ok(file.keep()?.1)
    };
    if profile.samples.is_empty() {
        return error;
    }
    match [std::env::temp_dir(), "/dev/shm".into()].iter().find_map(|it| save(it).ok()) {
        Some(file) => {
            anyhow::anyhow!("{error}. The last {count} intervals are in {}", file.display())
        }
        None => anyhow::anyhow!("{error}. The last {count} intervals could not be saved anywhere"),
    }
}
