//! Cuts a running capture into intervals, and passes each on.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use prometheus_client::metrics::counter::Counter;

use super::clock::{Clock, Now};
use super::{Keeper, Labels, Metrics};
use crate::capture::{Capture, Stats};

pub struct Intervals<'a> {
    clock: Clock,
    labels: Labels,
    keeper: &'a Keeper,
    metrics: Arc<Metrics>,
    untracked_processes: u64,
}

impl<'a> Intervals<'a> {
    /// Opens the first.
    pub fn new(
        length: Duration,
        labels: Labels,
        keeper: &'a Keeper,
        metrics: Arc<Metrics>,
    ) -> Self {
        let clock = Clock::new(length, Now::read());
        metrics.expect_interval(clock.deadline());
        Self { clock, labels, keeper, metrics, untracked_processes: 0 }
    }

    /// Until the open interval should be closed.
    pub fn time_left(&self) -> Duration {
        self.clock.deadline().saturating_duration_since(Instant::now())
    }

    /// Closes the open interval, and opens the next.
    pub fn close(&mut self, capture: &mut Capture) {
        let closed = self.clock.close(Now::read());
        let mut profile = capture.take_profile();
        (profile.header.start, profile.header.duration) = (Some(closed.start), closed.duration);
        self.labels.apply(&mut profile);
        self.count(&capture.stats());
        self.metrics.expect_interval(self.clock.deadline());
        log::debug!(samples = profile.sample_count(); "closed an interval");
        self.keeper.hand_over(profile, closed.trusted_now);
    }

    fn count(&mut self, stats: &Stats) {
        let raise = |counter: &Counter, total| counter.inner().swap(total, Ordering::Relaxed);
        let metrics = &self.metrics;
        raise(&metrics.samples, stats.samples);
        for reason in unwinder_common::Stop::REASONS.iter().map(|reason| reason.name()) {
            let count = stats.incomplete.get(reason).copied().unwrap_or(0);
            raise(&metrics.incomplete.get_or_create(&[("reason", reason.into())]), count);
        }
        for (&table, &share) in &stats.table_fill {
            metrics.table_fill.get_or_create(&[("table", table.into())]).set(share);
        }
        // Each warning comes again when its count has doubled.
        let has_doubled = |before: u64, now: u64| now.checked_ilog2() > before.checked_ilog2();
        if has_doubled(raise(&metrics.lost, stats.lost), stats.lost) {
            log::warn!(samples = stats.lost; "the agent fell behind and lost samples; lower --rate");
        }
        let processes = stats.untracked_processes;
        if has_doubled(std::mem::replace(&mut self.untracked_processes, processes), processes) {
            log::warn!(processes; "some processes were not sampled: there were too many at once");
        }
    }
}
