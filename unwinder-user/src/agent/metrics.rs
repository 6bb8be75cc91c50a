//! What the agent tells Prometheus and health checks about itself.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::{Metric, Registry};

use crate::export::{Counters, Protocol};

type Labelled<M> = Family<[(&'static str, String); 1], M>;

pub enum Health {
    Ok,
    /// Sampling goes on, and a restart would not help.
    Degraded(String),
    Stalled,
}

pub struct Metrics {
    registry: Registry,
    cpu_seconds: Counter<f64, AtomicU64>,
    resident_bytes: Gauge,
    open_files: Gauge,
    pub(super) samples: Counter,
    pub(super) incomplete: Labelled<Counter>,
    pub(super) lost: Counter,
    pub(super) table_fill: Labelled<Gauge<f64, AtomicU64>>,
    pub(super) stored: Counter,
    pub(super) store_failures: Counter,
    pub(super) store_dropped: Counter,
    pub(super) store_backlog: Gauge,
    pub(super) store_bytes: Gauge,
    exported: Labelled<Counter>,
    export_failures: Labelled<Counter>,
    export_dropped: Labelled<Counter>,
    export_backlog: Labelled<Gauge>,
    store_trouble: Mutex<Option<String>>,
    next_interval_due: Mutex<Option<Instant>>,
}

impl Metrics {
    /// The agent's metrics, or with `is_agent` false only those of any process.
    pub fn new(is_agent: bool) -> Self {
        let (mut all, mut unlisted) = (Registry::default(), Registry::default());
        let cpu_seconds = add(&mut all, "process_cpu_seconds", "CPU time of this process");
        let resident_bytes = add(&mut all, "process_resident_memory_bytes", "Resident memory");
        let open_files = add(&mut all, "process_open_fds", "Open files");
        let own = if is_agent { all.sub_registry_with_prefix("unwinder") } else { &mut unlisted };
        Self {
            cpu_seconds,
            resident_bytes,
            open_files,
            samples: add(own, "samples", "Samples taken"),
            incomplete: add(own, "samples_incomplete", "Samples whose stack lacks its root"),
            lost: add(own, "samples_lost", "Samples that the kernel could not deliver"),
            table_fill: add(own, "table_fill_ratio", "How full each kernel table is"),
            stored: add(own, "store_intervals", "Intervals written to the store"),
            store_failures: add(own, "store_failures", "Writes to the store that failed"),
            store_dropped: add(own, "store_dropped_intervals", "Intervals that were never stored"),
            store_backlog: add(own, "store_backlog_intervals", "Intervals waiting in memory"),
            store_bytes: add(own, "store_size_bytes", "Size of the store's database"),
            exported: add(own, "export_intervals", "Intervals that a receiver took"),
            export_failures: add(own, "export_failures", "Export requests that failed"),
            export_dropped: add(own, "export_dropped_intervals", "Intervals rejected or expired"),
            export_backlog: add(own, "export_backlog_intervals", "Intervals waiting for export"),
            store_trouble: Mutex::default(),
            next_interval_due: Mutex::default(),
            registry: all,
        }
    }

    pub fn of_exporter(&self, protocol: Protocol) -> Counters {
        let exporter = [("exporter", protocol.name().to_owned())];
        Counters {
            sent: self.exported.get_or_create_owned(&exporter),
            failures: self.export_failures.get_or_create_owned(&exporter),
            dropped: self.export_dropped.get_or_create_owned(&exporter),
            backlog: self.export_backlog.get_or_create_owned(&exporter),
        }
    }

    /// Returns whether there was trouble before.
    pub(super) fn set_store_trouble(&self, trouble: Option<String>) -> bool {
        std::mem::replace(&mut *self.store_trouble.lock().unwrap(), trouble).is_some()
    }

    pub(super) fn expect_interval(&self, due: Instant) {
        *self.next_interval_due.lock().unwrap() = Some(due);
    }

    pub fn health(&self) -> Health {
        let due = *self.next_interval_due.lock().unwrap();
        if due.is_some_and(|due| due.elapsed() > Duration::from_secs(60)) {
            return Health::Stalled;
        }
        self.store_trouble.lock().unwrap().clone().map_or(Health::Ok, Health::Degraded)
    }

    /// In the OpenMetrics text format.
    pub fn render(&self) -> String {
        let cpu = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
        let cpu = cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9;
        self.cpu_seconds.inner().store(cpu.to_bits(), Ordering::Relaxed);
        if let Ok(process) = procfs::process::Process::myself() {
            let pages = process.statm().map_or(0, |memory| memory.resident);
            self.resident_bytes.set((pages * procfs::page_size()) as i64);
            self.open_files.set(process.fd_count().unwrap_or(0) as i64);
        }
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry)
            .expect("a string takes any write");
        text
    }
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}
