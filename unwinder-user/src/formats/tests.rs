//! Seeded properties of the readers and writers.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use clap::ValueEnum;
use fastrand::Rng;

use super::*;
use crate::profile::*;

const SEEDS: std::ops::Range<u64> = 0..200;
const AWKWARD: &[&str] = &[
    "f",
    "Class.method",
    "<module>",
    "größe",
    "名前",
    "🦀",
    "a;b",
    "two words",
    "ns::f(int, char)",
    "operator()",
    "x 12",
    "</script><b>",
    "\u{1b}[31m",
    "line\nbreak",
    "\"&'",
    "\0",
];
const PERF_TEXT: &str = "\
app 7/8 [001] 5.000100: 1000 cpu-clock:u: \n\tffffffff81000010 vfs_read+0x10 ([kernel.kallsyms])
\t  6f1 inner+0x1 (inlined)\n\t  6f1 outer.cold+0x1 (/lib/x.so)\n\t 7f10 py::f:/a.py+0x5 (/tmp/perf-7.map)
\t  100 _start+0x4 (/bin/app)\n\napp 7 5.2: PERF_RECORD_LOST lost 3\n";

fn any<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

fn random_frame(rng: &mut Rng) -> Frame {
    let name = any(rng, AWKWARD);
    let is_interpreter = rng.bool();
    let path = if is_interpreter { "/opt/my python/python3.14" } else { "/lib/libz.so.1" };
    let module =
        Module { path: path.into(), build_id: rng.bool().then(|| "c0de".into()), is_interpreter };
    let native = Frame {
        module: Some(Arc::new(module)),
        address: rng.u64(..1 << 40),
        ..Frame::new(FrameKind::Native, name)
    };
    match rng.u8(..8) {
        0..3 => Frame {
            file: Some(
                any(rng, &["/app/a.py", "/b (copy)/c d.py", "<frozen os>", "/bin/tool"]).into(),
            ),
            line: rng.u32(..4),
            first_line: rng.u32(..2),
            ..Frame::new(FrameKind::Python, name)
        },
        3 => Frame { name: any(rng, &["0x1a2b0", "_PyEval_EvalFrameDefault"]).into(), ..native },
        4 => Frame { file: Some("src/z.c".into()), line: 9, inlined: rng.bool(), ..native },
        5 => native,
        6 => Frame::new(FrameKind::Kernel, "do_syscall_64"),
        _ => any(
            rng,
            &[
                Frame::new(FrameKind::Jit, "[jit]"),
                Frame::new(FrameKind::Trampoline, "[trampoline]"),
                Frame::new(FrameKind::Generated, "[anon]"),
                Frame::new(FrameKind::Label, "[task: Task-1]"),
                Frame::incomplete("no-rule"),
            ],
        ),
    }
}

fn random_profile(seed: u64) -> Profile {
    let rng = &mut Rng::with_seed(seed);
    let mut builder = ProfileBuilder::default();
    let frames: Vec<_> = (0..20).map(|_| builder.frame(random_frame(rng))).collect();
    let threads = [1, 2, 3].map(|tid| {
        let labels = BTreeMap::from([(label::PYTHON.into(), any(rng, AWKWARD).into())]);
        let process =
            Arc::new(Process { pid: rng.u32(1..3), name: any(rng, AWKWARD).into(), labels });
        builder.thread(Thread { process, tid, name: any(rng, AWKWARD).into() })
    });
    for _ in 0..rng.u8(1..40) {
        let stack = builder.stacks.intern((0..rng.u8(..12)).map(|_| any(rng, &frames)));
        let (thread, time) = (any(rng, &threads), rng.u64(..1 << 36));
        builder.add(Sample { stack, thread, time, count: rng.u64(1..1000) });
    }
    let header = Header {
        title: any(rng, AWKWARD).into(),
        mode: any(rng, &Mode::ALL),
        period: Duration::from_nanos(any(rng, &[0, 1_003_009])),
        start: rng.bool().then(|| UNIX_EPOCH + Duration::from_nanos(rng.u64(1..1 << 62))),
        duration: Duration::from_nanos(1 << 36),
        lost: rng.u64(..5),
    };
    let sources = [("/app/a.py".into(), "def f():\n  a()\n  b()".into())].into();
    Profile { sources, ..builder.finish(header) }
}

fn written(profile: &Profile, format: Format, view: View) -> Vec<u8> {
    let mut bytes = Vec::new();
    write(profile, format, &ViewOptions::of(view), &mut bytes).unwrap();
    bytes
}

fn try_read(bytes: &[u8]) -> Result<Profile, ReadError> {
    match read(bytes)? {
        Input::Pprof(profile) | Input::Folded(profile) | Input::PerfScript(profile) => Ok(profile),
        Input::PerfData(_) => panic!("this is not perf.data"),
    }
}

fn folded(profile: &Profile, view: View) -> String {
    String::from_utf8(written(profile, Format::Folded, view)).unwrap()
}

#[test]
fn pprof_reads_back_with_nothing_lost_whatever_view_it_shows() {
    for seed in SEEDS {
        let profile = random_profile(seed);
        let view = any(&mut Rng::with_seed(seed), View::value_variants());
        let back = try_read(&written(&profile, Format::Pprof, view)).unwrap();
        assert_eq!(back.header, profile.header, "seed {seed}");
        assert_eq!(back.frames, profile.frames, "seed {seed}");
        assert_eq!(back.threads, profile.threads, "seed {seed}");
        assert_eq!(back.samples, profile.samples, "seed {seed}");
        assert!(back.stacks.nodes().eq(profile.stacks.nodes()), "seed {seed}");
        assert_eq!(back.sources, profile.source_excerpts(), "seed {seed}");
    }
}

#[test]
fn plain_pprof_keeps_kinds_lines_modules_and_threads() {
    for seed in SEEDS {
        let mut profile = random_profile(seed);
        // pprof cannot say that a frame is inlined into one of another module.
        profile.frames.iter_mut().for_each(|frame| frame.inlined = false);
        let back = try_read(&pprof::encode(&profile)).unwrap();
        for frames in [View::All, View::Python, View::Native] {
            let options =
                ViewOptions { by_process: true, by_thread: true, ..ViewOptions::of(frames) };
            let [back, profile] = [&back, &profile].map(|it| folded(&it.view(&options), View::All));
            assert_eq!(back, profile, "seed {seed}");
        }
        assert_eq!(Header { lost: profile.header.lost, ..back.header }, profile.header);
    }
}

#[test]
fn folded_text_reads_back_the_same_in_every_view_of_kinds() {
    for seed in SEEDS {
        let profile = random_profile(seed);
        let back = try_read(folded(&profile, View::All).as_bytes()).unwrap();
        for view in [View::All, View::Python, View::Native] {
            assert_eq!(folded(&back, view), folded(&profile, view), "seed {seed}");
        }
    }
}

#[test]
fn no_view_and_no_merge_drops_a_sample() {
    for seed in SEEDS {
        let profiles = [random_profile(seed), random_profile(seed + 1000)];
        let merged = Profile::merge(&profiles);
        assert_eq!(merged.sample_count(), profiles.iter().map(Profile::sample_count).sum::<u64>());
        for &view in View::value_variants() {
            let shown = merged.view(&ViewOptions::of(view));
            assert_eq!(shown.sample_count(), merged.sample_count(), "seed {seed}");
            assert_eq!(shown.complete_count(), merged.complete_count(), "seed {seed}");
            assert!(shown.samples.iter().all(|sample| sample.stack != StackId::EMPTY));
        }
    }
}

#[test]
fn svg_is_well_formed_and_holds_every_sample_whatever_the_names() {
    for seed in SEEDS {
        let profile = random_profile(seed);
        let svg = String::from_utf8(written(&profile, Format::Svg, View::All)).unwrap();
        let options = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
        let document = roxmltree::Document::parse_with_options(&svg, options).unwrap();
        let total = document.descendants().find_map(|node| node.attribute("total_samples"));
        assert_eq!(total, Some(&*profile.sample_count().to_string()), "seed {seed}");
        assert!(!document.descendants().any(|node| node.has_tag_name("b")), "seed {seed}");
    }
}

#[test]
fn gzipped_pprof_that_is_cut_anywhere_is_refused() {
    let bytes = written(&random_profile(1), Format::Pprof, View::Mixed);
    for length in 0..bytes.len() {
        assert!(try_read(&bytes[..length]).is_err(), "{length} of {} bytes", bytes.len());
    }
}

/// `UNWINDER_FUZZ_SEEDS` asks for more.
#[test]
fn a_damaged_file_is_refused_or_gives_a_profile_that_every_format_can_write() {
    let seeds = std::env::var("UNWINDER_FUZZ_SEEDS").map_or(3000, |it| it.parse().unwrap());
    let mut outcomes = [0; 2];
    for seed in 0..seeds {
        let (rng, profile) = (&mut Rng::with_seed(seed), random_profile(seed));
        let mut bytes = match seed % 4 {
            0 => folded(&profile, View::All).into_bytes(),
            1 => PERF_TEXT.repeat(2).into_bytes(),
            2 => unpacked(&pprof::encode(&profile)),
            _ => unpacked(&written(&profile, Format::Pprof, View::Mixed)),
        };
        (0..rng.u8(1..4)).for_each(|_| damage(&mut bytes, rng));
        let outcome = try_read(&bytes);
        outcomes[usize::from(outcome.is_ok())] += 1;
        if let Ok(profile) = outcome {
            let format = any(rng, Format::value_variants());
            let merged = Profile::merge([&profile, &profile]);
            let outcome = write(&merged, format, &ViewOptions::default(), &mut io::sink());
            assert!(outcome.is_ok() || format == Format::Firefox, "seed {seed}: {outcome:?}");
        }
    }
    assert!(outcomes.iter().all(|&count| count > seeds / 10), "refused and read: {outcomes:?}");
}

fn unpacked(gzip: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    flate2::read::GzDecoder::new(gzip).read_to_end(&mut bytes).unwrap();
    bytes
}

fn damage(bytes: &mut Vec<u8>, rng: &mut Rng) {
    let start = rng.usize(..=bytes.len());
    let range = start..bytes.len().min(start + any(rng, &[0, 1, 1, 1, 9, 200]));
    let huge = b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01";
    let replacement: Vec<u8> = match rng.u8(..4) {
        0 => {
            any::<&[u8]>(rng, &[huge, b"18446744073709551615", b"\n", b" (", b"", b"\xff"]).to_vec()
        }
        1 => bytes[range.clone()].repeat(2),
        _ => range.clone().map(|_| rng.u8(..)).collect(),
    };
    bytes.splice(range, replacement);
}
