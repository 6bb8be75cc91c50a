//! A comparison with perf as a table, as JSON and as flame graphs side by side.

use std::io::{self, Write};

use bytesize::ByteSize;
use serde_json::{Value, json};

use super::html::{self, Layout};
use super::spelling::{self, percent, printable, thousands};
use super::{diff, svg};
use crate::profile::{Comparison, Stop, View, ViewOptions, share};

const ROWS: usize = 10;
const JSON_ROWS: usize = 100;
/// A cause that touches a smaller share of samples is not worth a line.
const NOTABLE: f64 = 0.005;

/// How perf walks a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum CallGraph {
    /// By frame pointer, in the kernel
    Fp,
    /// By DWARF rules, later, on a copy of 64 KB of stack
    Dwarf,
}

/// What a tool's recording cost, where that is known.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub bytes: Option<u64>,
    pub cpu_seconds: Option<f64>,
}

pub struct Report {
    pub comparison: Comparison,
    /// Ours, then perf's.
    pub costs: [Cost; 2],
    pub call_graph: Option<CallGraph>,
}

/// Why the profiles differ.
struct Finding {
    cause: &'static str,
    samples: u64,
    explanation: String,
}

impl Report {
    pub fn table(&self, out: &mut dyn Write) -> io::Result<()> {
        let it = &self.comparison;
        let mut row = |label: &str, cell: &dyn Fn(usize) -> Option<String>| {
            let [ours, perf] = [0, 1].map(|side| cell(side).unwrap_or("-".into()));
            writeln!(out, "{label:<18} {ours:>10} {perf:>10}")
        };
        row("", &|side| Some(["unwinder", "perf"][side].into()))?;
        row("Samples", &|side| Some(thousands(it.samples[side])))?;
        row("Complete", &|side| Some(percent(it.complete[side], it.samples[side])))?;
        row("With Python", &|side| Some(percent(it.with_python[side], it.samples[side])))?;
        row("Lost", &|side| Some(thousands(it.pair.headers[side].lost)))?;
        row("Written", &|side| Some(ByteSize(self.costs[side].bytes?).to_string()))?;
        row("CPU used", &|side| Some(format!("{:.2} s", self.costs[side].cpu_seconds?)))?;
        writeln!(out)?;
        let meanings = [
            format!("self time by native function; noise alone gives {:.3}", it.expected_agreement),
            "pairs of leaf and caller, on complete stacks".into(),
            "perf's Python functions are in our stacks, in order".into(),
        ];
        for ((label, value), meaning) in self.agreements().into_iter().zip(meanings) {
            writeln!(out, "{label:<18} {value:>10}   {meaning}")?;
        }
        writeln!(out, "\n   ours    perf   change   Self time (~ is within sampling noise)")?;
        for (name, change) in it.differences.iter().take(ROWS) {
            writeln!(out, "{}  {}", diff::cells(change), printable(name))?;
        }
        self.findings().iter().try_for_each(|it| writeln!(out, "\n{}", printable(&it.explanation)))
    }

    pub fn json(&self) -> Value {
        let it = &self.comparison;
        let [ours, perf] = [0, 1].map(|side| {
            json!({
                "samples": it.samples[side],
                "complete": it.complete[side],
                "complete_share": share(it.complete[side], it.samples[side]),
                "with_python": it.with_python[side],
                "lost": it.pair.headers[side].lost,
                "bytes_written": self.costs[side].bytes,
                "cpu_seconds": self.costs[side].cpu_seconds,
            })
        });
        let differences = it.differences.iter().take(JSON_ROWS).map(|(name, change)| {
            let [ours, perf] = change.shares();
            json!({"function": name, "unwinder": ours, "perf": perf, "within_noise": change.is_noise()})
        });
        let mismatches = it.python_mismatches.iter().take(JSON_ROWS).map(|(chain, samples)| {
            let stack = chain.iter().rev().map(|id| spelling::frame(it.pair.both.frame(*id)));
            json!({"stack": stack.collect::<Value>(), "samples": samples})
        });
        let findings = self.findings().into_iter().map(|Finding { cause, samples, explanation }| {
            json!({"cause": cause, "samples": samples, "explanation": explanation})
        });
        json!({
            "agreement": it.agreement,
            "expected_agreement": it.expected_agreement,
            "caller_agreement": it.caller_agreement,
            "python_agreement": it.python_agreement,
            "python_mismatches": mismatches.collect::<Value>(),
            "call_graph": self.call_graph.map(|method| format!("{method:?}").to_lowercase()),
            "unwinder": ours,
            "perf": perf,
            "differences": differences.collect::<Value>(),
            "findings": findings.collect::<Value>(),
        })
    }

    pub fn html(&self, out: &mut dyn Write) -> io::Result<()> {
        let (pair, options) = (&self.comparison.pair, ViewOptions::of(self.view()));
        html::write_pair(pair, Layout::SideBySide, &self.agreements(), &options, out)
    }

    /// One graph, with a root for each tool.
    pub fn svg(&self, out: &mut dyn Write) -> io::Result<()> {
        let options = ViewOptions { by_process: true, ..ViewOptions::of(self.view()) };
        let figures = self.agreements().map(|(label, value)| format!("{label}: {value}"));
        svg::draw(&self.comparison.pair.both.view(&options), &figures.join(", "), svg::colour, out)
    }

    /// One in which both tools' stacks can match.
    fn view(&self) -> View {
        if self.comparison.with_python[1] > 0 { View::Mixed } else { View::Native }
    }

    fn agreements(&self) -> [(&'static str, String); 3] {
        let it = &self.comparison;
        let figure = |value: Option<f64>| value.map_or("-".into(), |value| format!("{value:.3}"));
        [
            ("Agreement", figure(Some(it.agreement))),
            ("Caller agreement", figure(it.caller_agreement)),
            ("Python agreement", figure(it.python_agreement)),
        ]
    }

    fn findings(&self) -> Vec<Finding> {
        let it = &self.comparison;
        let notable = |count, side: usize| share(count, it.samples[side]) >= NOTABLE;
        let mut findings = Vec::new();
        let mut add = |cause, samples, explanation: &str| {
            findings.push(Finding { cause, samples, explanation: explanation.into() });
        };
        for (stop, count) in it.stops.iter().filter(|(_, count)| notable(*count, 1)) {
            let (cause, why) = self.explain(stop);
            add(
                cause,
                *count,
                &format!("{} of perf's stacks end {why}.", percent(*count, it.samples[1])),
            );
        }
        if it.with_python[0] > 0 && it.with_python[1] == 0 {
            let why = "perf shows no Python function, because it found no trampoline. Start Python \
                       with -X perf_jit (3.13 and later; a saved perf.data then needs `perf inject \
                       --jit`), or with -X perf (3.12 and later) if it has frame pointers.";
            add("no-trampoline", it.with_python[0], why);
        }
        if notable(it.with_kernel[0], 0) && it.with_kernel[1] == 0 {
            let why = "perf shows no kernel frame. Without privileges it samples user code only.";
            add("no-kernel-frames", it.with_kernel[0], why);
        }
        if it.lacks_eval_loop {
            let why = "Our profile was saved in a view that hides the interpreter's frames, which \
                       lowers the agreement. Save it as .pb.gz, or with --frames all.";
            add("hidden-frames", it.with_python[0], why);
        }
        let short = it.samples[0] - it.complete[0];
        if notable(short, 0) {
            let share = percent(short, it.samples[0]);
            add(
                "our-stacks-incomplete",
                short,
                &format!("{share} of our stacks are incomplete; their roots say why."),
            );
        }
        findings
    }

    /// perf gives no reason, so this is the likely one for its method and the place.
    fn explain(&self, stop: &Stop) -> (&'static str, String) {
        let (cause, why) = match (stop, self.call_graph) {
            (Stop::DepthLimit, _) => ("depth-limit", "perf's limit (kernel.perf_event_max_stack)"),
            (_, Some(CallGraph::Fp)) => {
                ("no-frame-pointer", "the code there keeps no frame pointer")
            }
            (Stop::Generated, _) => (
                "no-unwind-table",
                "perf has no unwind table for it. -X perf writes none, and -X perf_jit writes its \
                 last ones only when Python exits normally",
            ),
            (_, Some(CallGraph::Dwarf)) => (
                "stack-copy",
                "perf's copy of the stack ran out (it stops after 64 KB, or at a page that was \
                 never touched), or the code has no unwind table",
            ),
            (_, None) => (
                "stack-copy-or-no-frame-pointer",
                "by frame pointer, the code there keeps none; by DWARF, perf's copy of the stack ran out",
            ),
        };
        let place = match stop {
            Stop::DepthLimit => "at 127 frames".into(),
            Stop::Generated => "at a trampoline or other generated code".into(),
            Stop::Module(name) if name.is_empty() => "early".into(),
            Stop::Module(name) => format!("in {name}"),
        };
        (cause, format!("{place}: {why}"))
    }
}
