//! A thread that sends one destination each interval of the store, in order, until it is taken.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;

use super::client::{Client, Outcome};
use super::{Destination, Protocol, otlp, pyroscope};
use crate::profile::{Profile, ViewOptions};
use crate::store::{self, Feed};

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(600);
/// After this many, the rest of an interval is not offered.
const MOST_REJECTIONS: u32 = 8;

#[derive(Clone, Default)]
pub struct Counters {
    /// Intervals.
    pub sent: Counter,
    /// Requests.
    pub failures: Counter,
    /// Intervals of which the receiver will never have some or all.
    pub dropped: Counter,
    pub backlog: Gauge,
}

pub struct Exporter {
    /// Dropping it asks the thread to finish.
    news: SyncSender<()>,
    /// Closes when the thread has finished.
    done: Receiver<()>,
    name: String,
}

impl Exporter {
    pub fn start(client: Client, store: &Path, counters: Counters) -> store::Result<Self> {
        let (protocol, name) = (client.protocol().name(), client.destination.name.clone());
        let feed = Feed::open(store, &format!("{protocol} {name}"))?;
        let (news, inbox) = mpsc::sync_channel(1);
        let (finished, done) = mpsc::channel();
        let mut worker = Worker { client, feed, counters, inbox, failed_tries: 0 };
        std::thread::Builder::new().name(protocol.into()).spawn(move || {
            worker.run();
            drop((worker, finished));
        })?;
        log::info!(protocol, to = name; "exporting");
        Ok(Self { news, done, name })
    }

    /// Says that the store has a new interval. It never waits.
    pub fn wake(&self) {
        let _ = self.news.try_send(());
    }

    /// Lets the exporters send what they have left, for at most `patience`.
    pub fn finish_all(exporters: Vec<Self>, patience: Duration) {
        let deadline = Instant::now() + patience;
        let ending: Vec<_> = exporters.into_iter().map(|it| (it.done, it.name)).collect();
        for (done, name) in ending {
            let left = deadline.saturating_duration_since(Instant::now());
            if done.recv_timeout(left) == Err(RecvTimeoutError::Timeout) {
                log::warn!(to = name; "the receiver is slow; export resumes at the next start");
            }
        }
    }
}

struct Worker {
    client: Client,
    feed: Feed,
    counters: Counters,
    inbox: Receiver<()>,
    failed_tries: u32,
}

/// The agent is ending, and the receiver does not answer.
struct GaveUp;

impl Worker {
    fn run(&mut self) {
        while self.catch_up().is_ok() {
            if self.inbox.recv().is_err() {
                return;
            }
        }
        let (to, intervals) = (&self.client.destination.name, self.counters.backlog.get());
        log::warn!(to, intervals; "not all was sent; export resumes at the next start");
    }

    fn catch_up(&mut self) -> Result<(), GaveUp> {
        let to = self.client.destination.name.clone();
        loop {
            // On a full disk the place is kept in memory; the writer reports the disk.
            if let Err(error) = self.feed.save() {
                log::debug!(to, error:%; "cannot save the exporter's place");
            }
            self.count_backlog();
            let unsent = match self.feed.peek() {
                Ok(Some(unsent)) => unsent,
                Ok(None) => return Ok(()),
                Err(error) => {
                    self.counters.failures.inc();
                    log::error!(to, error:%; "cannot read the store for export");
                    return Ok(());
                }
            };
            if unsent.missed > 0 {
                self.counters.dropped.inc_by(unsent.missed);
                log::warn!(to, intervals = unsent.missed; "retention removed unsent intervals");
            }
            let is_whole = self.deliver(&unsent.profile)?;
            if is_whole { &self.counters.sent } else { &self.counters.dropped }.inc();
            self.feed.advance(&unsent);
        }
    }

    /// Sends an interval in as many parts as the receiver needs. Returns whether it took them all.
    fn deliver(&mut self, profile: &Profile) -> Result<bool, GaveUp> {
        let Destination { protocol, frames, max_request, .. } = self.client.destination;
        let mut profile = profile.view(&ViewOptions::of(frames));
        profile.samples.sort_unstable_by_key(|sample| (sample.thread, sample.stack));
        if protocol == Protocol::Pyroscope {
            pyroscope::cut_deep_stacks(&mut profile);
        }
        let samples = std::mem::take(&mut profile.samples);
        let mut parts: Vec<Range<usize>> =
            Vec::from_iter((!samples.is_empty()).then_some(0..samples.len()));
        let (mut delivered, mut rejected) = (0, 0);
        while let Some(part) = parts.pop().filter(|_| rejected < MOST_REJECTIONS) {
            let body = match protocol {
                Protocol::Otlp => Some(otlp::encode(&profile, &samples[part.clone()])),
                Protocol::Pyroscope => {
                    pyroscope::encode(&mut profile, &samples[part.clone()], delivered)
                }
            };
            let outcome = match body.filter(|it| it.unpacked <= max_request || part.len() == 1) {
                Some(body) => self.post_patiently(&body.bytes)?,
                None => Outcome::TooLarge,
            };
            let why = match outcome {
                Outcome::TooLarge if part.len() > 1 => {
                    let middle = part.start.midpoint(part.end);
                    parts.extend([middle..part.end, part.start..middle]);
                    continue;
                }
                Outcome::TooLarge => "one stack is larger than it allows".into(),
                Outcome::Rejected(why) | Outcome::Later { why, .. } => why,
                Outcome::Accepted => {
                    delivered += 1;
                    continue;
                }
            };
            rejected += 1;
            self.counters.failures.inc();
            let to = &self.client.destination.name;
            log::warn!(to, error = why; "the receiver rejected samples; they stay in the store");
        }
        Ok(rejected == 0)
    }

    /// Tries until the answer is other than [`Outcome::Later`].
    fn post_patiently(&mut self, body: &[u8]) -> Result<Outcome, GaveUp> {
        let to = self.client.destination.name.clone();
        let mut is_last_try = false;
        loop {
            let outcome = self.client.post(body);
            let Outcome::Later { why, wait } = outcome else {
                if std::mem::take(&mut self.failed_tries) > 0 {
                    log::info!(to; "export works again");
                }
                return Ok(outcome);
            };
            self.counters.failures.inc();
            self.failed_tries = self.failed_tries.saturating_add(1);
            if self.failed_tries.is_power_of_two() {
                let tries = self.failed_tries;
                log::warn!(to, tries, error = why; "cannot export; the store keeps the data");
            }
            if is_last_try {
                return Err(GaveUp);
            }
            let asked = wait.unwrap_or_default().min(LONGEST_RETRY_AFTER);
            is_last_try = !self.pause(back_off(self.failed_tries).max(asked));
            if is_last_try && wait.is_some() {
                return Err(GaveUp);
            }
        }
    }

    /// Returns false, at once, if the agent is ending.
    fn pause(&self, pause: Duration) -> bool {
        let end = Instant::now() + pause;
        loop {
            match self.inbox.recv_timeout(end.saturating_duration_since(Instant::now())) {
                Ok(()) => self.count_backlog(),
                Err(error) => return error == RecvTimeoutError::Timeout,
            }
        }
    }

    fn count_backlog(&self) {
        if let Ok(intervals) = self.feed.backlog() {
            self.counters.backlog.set(intervals as i64);
        }
    }
}

/// Doubles with each try, with jitter so that a fleet does not return all at once.
fn back_off(tries: u32) -> Duration {
    let full = (FIRST_PAUSE * (1 << tries.saturating_sub(1).min(16))).min(LONGEST_PAUSE);
    full.mul_f64(0.5 + (RandomState::new().hash_one(tries) % 500) as f64 / 1000.0)
}
