//! A recording, and the claims that tests make about it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use unwinder_testkit::{assert_alone, checkout};

/// The modules whose native frames a true stack lists. Those of others differ from build to build.
const OWN_MODULES: [&str; 5] =
    ["libcases.so", "libtiny.so", "libfirst.so", "libsecond.so", "program"];

pub struct Stack {
    pub process: String,
    pub thread: String,
    /// Root first.
    pub frames: Vec<String>,
    pub count: u64,
}

pub struct Recorded {
    pub stacks: Vec<Stack>,
    pub stats: Value,
    pub stderr: String,
    /// The hot threads' CPU time, times the rate.
    pub expected_samples: f64,
    /// The time that a hypervisor or interrupts took meanwhile. It is sampled, but not CPU time.
    pub stolen_periods: f64,
    count_tolerance: f64,
    also_listed: Vec<&'static str>,
    hidden: Vec<&'static str>,
}

impl Recorded {
    pub fn new(folded: &str, stats: Value, stderr: String, expected_samples: f64) -> Self {
        let stack = |line: &str| {
            let (frames, count) = line.rsplit_once(' ').unwrap();
            let mut frames = frames.split(';').map(str::to_owned);
            let (process, thread) = (frames.next().unwrap(), frames.next().unwrap());
            Stack { process, thread, frames: frames.collect(), count: count.parse().unwrap() }
        };
        let stacks: Vec<_> = folded.lines().map(stack).collect();
        assert_eq!(stacks.iter().map(|stack| stack.count).sum::<u64>(), stats["samples"]);
        Self {
            stacks,
            stats,
            stderr,
            expected_samples,
            stolen_periods: 0.0,
            count_tolerance: 0.1,
            also_listed: Vec::new(),
            hidden: Vec::new(),
        }
    }

    /// Also lists the frames whose names start with one of these, under that name.
    pub fn listing(mut self, names: &[&'static str]) -> Self {
        self.also_listed.extend(names);
        self
    }

    /// Leaves out a frame that a true stack may or may not have.
    pub fn hiding(mut self, name: &'static str) -> Self {
        self.hidden.push(name);
        self
    }

    pub fn with_count_tolerance(mut self, share: f64) -> Self {
        self.count_tolerance = share;
        self
    }

    pub fn stat(&self, path: &str) -> u64 {
        self.stats
            .pointer(path)
            .and_then(Value::as_u64)
            .unwrap_or_else(|| panic!("no {path} in {}", self.stats))
    }

    pub fn pids(&self) -> BTreeSet<u32> {
        let last_number = |label: &str| {
            label.rsplit(|c: char| !c.is_ascii_digit()).find_map(|word| word.parse().ok())
        };
        self.stacks.iter().filter_map(|stack| last_number(&stack.process)).collect()
    }

    pub fn hot(&self) -> impl Iterator<Item = &Stack> {
        self.stacks.iter().filter(|stack| {
            stack.thread.split(|c: char| !c.is_alphanumeric()).any(|word| word == "hot")
        })
    }

    /// The share of hot samples that have a frame which holds `text`.
    pub fn hot_share(&self, text: &str) -> f64 {
        let with = self.hot().filter(|stack| stack.frames.iter().any(|frame| frame.contains(text)));
        with.map(|stack| stack.count).sum::<u64>() as f64
            / self.hot().map(|stack| stack.count).sum::<u64>() as f64
    }

    /// The hot samples by their listed frames. A Python frame at a line that is not marked as hot
    /// is `name:line`.
    pub fn hot_outlines(&self) -> BTreeMap<Vec<String>, u64> {
        let (mut outlines, mut sources) = (BTreeMap::new(), BTreeMap::new());
        for stack in self.hot() {
            let listed = stack.frames.iter().filter_map(|frame| self.outline(frame, &mut sources));
            let listed: Vec<_> =
                listed.filter(|name| !self.hidden.contains(&name.as_str())).collect();
            *outlines.entry(listed).or_default() += stack.count;
        }
        outlines
    }

    pub fn outline(&self, frame: &str, sources: &mut BTreeMap<String, String>) -> Option<String> {
        if let Some(name) = self.also_listed.iter().find(|name| frame.starts_with(**name)) {
            return Some((*name).to_owned());
        }
        let Some((name, place)) = frame.strip_suffix(')').and_then(|frame| frame.rsplit_once(" ("))
        else {
            return (!frame.ends_with("_[k]")).then(|| frame.to_owned());
        };
        let Some((file, line)) = place
            .rsplit_once(':')
            .and_then(|(file, line)| Some((file, line.parse::<usize>().ok()?)))
        else {
            return OWN_MODULES
                .iter()
                .any(|module| place.ends_with(module))
                .then(|| name.to_owned());
        };
        let own_copy = checkout("tests/workloads").join(file.rsplit('/').next()?);
        let source = sources
            .entry(file.to_owned())
            .or_insert_with(|| std::fs::read_to_string(own_copy).unwrap_or_default());
        let is_hot = file.starts_with('<')
            || source.lines().nth(line - 1).is_some_and(|line| line.ends_with("# hot"));
        Some(if is_hot { name.to_owned() } else { format!("{name}:{line}") })
    }

    #[track_caller]
    pub fn assert_hot_stack(&self, truth: &[&str]) {
        self.assert_hot_stacks(&[truth]);
    }

    /// Each of these stacks occurs. At least 99% of the hot samples have one of them or are on the
    /// way to one, and hardly any are only on the way.
    #[track_caller]
    pub fn assert_hot_stacks(&self, truths: &[&[&str]]) {
        self.assert_hot(0.99, |outline| truths.iter().any(|truth| is_on_the_way(outline, truth)));
        self.assert_hot(0.96, |outline| truths.contains(&outline));
        let outlines = self.hot_outlines();
        for truth in truths {
            assert!(
                outlines.keys().any(|outline| outline == truth),
                "{truth:?} is not among {outlines:#?}"
            );
        }
    }

    /// At least `share` of the hot samples are true, and their count agrees with the CPU time.
    #[track_caller]
    pub fn assert_hot(&self, share: f64, is_true: impl Fn(&[&str]) -> bool) {
        let mut wrong = self.hot_outlines();
        let all: u64 = wrong.values().sum();
        // The harness itself reads the clock and names the thread.
        let is_harness = |outline: &[String]| outline.iter().any(|frame| frame.starts_with("run:"));
        let in_harness: u64 =
            wrong.iter().filter(|(outline, _)| is_harness(outline)).map(|(_, count)| count).sum();
        assert!(in_harness <= all / 20, "{in_harness} of {all} samples are in the harness");
        wrong.retain(|outline, _| {
            !is_harness(outline)
                && !is_true(&outline.iter().map(String::as_str).collect::<Vec<_>>())
        });
        let right = all - wrong.values().sum::<u64>();
        let shown: Vec<_> = wrong
            .iter()
            .take(12)
            .map(|(outline, count)| format!("{count} {:.600}", outline.join(";")))
            .collect();
        let verdict = format!("{right} of {all} are true; others: {shown:#?}\n{}", self.stats);
        wrong.retain(|outline, _| outline.first().is_some_and(|it| it.starts_with("[incomplete")));
        let marked: u64 = wrong.values().sum();
        assert!((right + marked) as f64 >= share * all as f64, "{verdict}");
        assert_alone!(right as f64 >= share * all as f64, "{verdict}");
        let fewest = self.expected_samples * (1.0 - self.count_tolerance);
        let mut most = self.expected_samples * (1.0 + self.count_tolerance) + self.stolen_periods;
        // On a single CPU, the agent works just after each cold sample, where no tick sees it.
        if std::thread::available_parallelism().is_ok_and(|cpus| cpus.get() == 1) {
            most += self.stats["finished_in_agent"].as_f64().unwrap_or(0.0) / 2.0;
        }
        assert_alone!(
            (fewest..=most).contains(&(all as f64)),
            "{all} hot samples for {:.0} periods of CPU time",
            self.expected_samples
        );
    }

    #[track_caller]
    pub fn assert_complete(&self, share: f64) {
        let is_cut = |stack: &&Stack| stack.frames[0].starts_with("[incomplete");
        let ends = |stack: &Stack| {
            let user: Vec<_> =
                stack.frames.iter().filter(|frame| !frame.ends_with("_[k]")).collect();
            format!("{} {} {:?}", stack.count, user[0], &user[user.len().saturating_sub(3)..])
        };
        let shown: Vec<_> = self.stacks.iter().filter(is_cut).take(20).map(ends).collect();
        let (complete, samples) = (self.stat("/complete"), self.stat("/samples"));
        println!("{complete} of {samples} complete: {}", self.stats["incomplete"]);
        assert_alone!(
            samples > 0 && complete as f64 >= share * samples as f64,
            "{}\n{shown:#?}",
            self.stats
        );
    }

    /// The kernel itself took a step by `method` in at least half of the hot samples' number.
    #[track_caller]
    pub fn assert_kernel_used(&self, method: &str) {
        let steps = self.stat(&format!("/kernel_steps/{method}"));
        assert!(steps as f64 > self.expected_samples / 2.0, "{method}: {}", self.stats);
    }
}

/// Whether a thread that is entering or leaving `truth` can have this stack.
fn is_on_the_way(outline: &[&str], truth: &[&str]) -> bool {
    // While it is between frames, a walk that is marked in the leaf's code is whole.
    let truth = if outline.first().is_some_and(|root| root.starts_with('[')) {
        truth
    } else {
        without_mark(truth)
    };
    let Some((leaf, callers)) = outline.split_last() else { return false };
    // A function that has just been entered is still on its first line.
    let leaf = leaf
        .rsplit_once(':')
        .filter(|(_, line)| line.parse::<u32>().is_ok())
        .map_or(*leaf, |(name, _)| name);
    truth.starts_with(callers) && truth.get(callers.len()) == Some(&leaf)
}

fn without_mark<'a>(truth: &'a [&'a str]) -> &'a [&'a str] {
    &truth[usize::from(truth[0].starts_with("[incomplete"))..]
}
