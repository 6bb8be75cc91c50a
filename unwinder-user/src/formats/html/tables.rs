//! A profile as the page's script reads it: names as JSON, and the bulk as packed numbers.

use std::collections::BTreeMap;
use std::io::Write;

use base64::Engine;
use clap::ValueEnum;
use flate2::Compression;
use flate2::write::ZlibEncoder;
use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use serde::Serialize;

use crate::formats::spelling;
use crate::profile::{
    Frame, FrameId, FrameKind, Profile, Sample, StackId, Stacks, Text, View, ViewOptions,
};

type Set<T> = IndexSet<T, FxBuildHasher>;

#[derive(Serialize)]
pub struct Tables {
    views: Vec<&'static str>,
    /// Files and modules. The first is empty.
    paths: Vec<Text>,
    functions: Vec<Function>,
    processes: Vec<String>,
    /// The name of each thread, and its process.
    threads: Vec<(String, usize)>,
    sources: BTreeMap<Text, Text>,
    /// Columns of varints, each after its length, deflated and in base 64. `unpack` in page/data.js
    /// gives their order.
    packed: String,
}

/// Name, kind, file, module and first line.
#[derive(Serialize, PartialEq, Eq, Hash)]
struct Function(Text, &'static str, usize, usize, u32);

impl Tables {
    pub fn new(profile: &Profile, options: &ViewOptions) -> Self {
        // The page has its own switch for lines, so it always gets them.
        let options = |frames| ViewOptions { frames, lines: true, ..*options };
        let mut names = Names::default();
        names.paths.insert("".into());
        let mut packed = Vec::new();
        let mut column = |values: &mut dyn ExactSizeIterator<Item = usize>| {
            for value in [values.len()].into_iter().chain(values) {
                prost::encode_length_delimiter(value, &mut packed).expect("a vector grows");
            }
        };

        let samples = &profile.samples;
        let microseconds = |index: usize| (samples[index].time / 1000) as usize;
        let delay = |index| microseconds(index).saturating_sub(microseconds(index.max(1) - 1));
        column(&mut (0..samples.len()).map(|at| if at == 0 { microseconds(0) } else { delay(at) }));
        column(&mut samples.iter().map(|sample| sample.thread.0 as usize));
        column(&mut samples.iter().map(|sample| sample.count as usize));
        let views: Vec<_> = std::thread::scope(|scope| {
            let make = |&view| scope.spawn(move || profile.view(&options(view)));
            let makers: Vec<_> = View::value_variants().iter().map(make).collect();
            makers.into_iter().map(|maker| maker.join().expect("a view does not panic")).collect()
        });
        for view in views {
            let tree = Tree::new(&view, &mut names);
            column(&mut tree.nodes.iter().map(|&(distance, _)| distance as usize));
            column(&mut tree.nodes.iter().map(|&(_, frame)| frame.0 as usize));
            column(&mut tree.leaves.iter().map(|&node| node as usize));
        }
        column(&mut names.frames.iter().map(|&(function, _)| function));
        column(&mut names.frames.iter().map(|&(_, line)| line as usize));

        let mut processes = Set::default();
        let threads = (profile.threads.iter())
            .map(|thread| {
                let process = (thread.process.pid, &thread.process.name);
                (spelling::thread(thread), processes.insert_full(process).0)
            })
            .collect();
        let mut deflated = ZlibEncoder::new(Vec::new(), Compression::new(3));
        let deflated = deflated.write_all(&packed).and_then(|()| deflated.finish());
        Self {
            views: View::value_variants().iter().map(|view| view.name()).collect(),
            paths: names.paths.into_iter().collect(),
            functions: names.functions.into_iter().collect(),
            processes: processes.iter().map(|(pid, name)| format!("{name} {pid}")).collect(),
            threads,
            sources: profile.source_excerpts(),
            packed: base64::prelude::BASE64_STANDARD.encode(deflated.expect("a vector grows")),
        }
    }
}

/// What the views share.
#[derive(Default)]
struct Names {
    paths: Set<Text>,
    functions: Set<Function>,
    /// A function and a line.
    frames: Set<(usize, u32)>,
}

impl Names {
    fn frame(&mut self, frame: &Frame) -> FrameId {
        let mut path =
            |path: Option<&Text>| path.map_or(0, |it| self.paths.insert_full(it.clone()).0);
        let (file, module) =
            (path(frame.file.as_ref()), path(frame.module.as_ref().map(|it| &it.path)));
        let kind = match frame.kind {
            FrameKind::Native if frame.is_in_interpreter() && !frame.module_name().is_empty() => {
                "interpreter"
            }
            kind => kind.name(),
        };
        let function = Function(frame.name.clone(), kind, file, module, frame.first_line);
        let function = self.functions.insert_full(function).0;
        FrameId(self.frames.insert_full((function, frame.line)).0 as u32)
    }
}

/// A view's call tree in preorder, so that a subtree is a range. Node 0 is the root.
struct Tree {
    /// How far back the parent lies, and the frame.
    nodes: Vec<(u32, FrameId)>,
    /// The node of each sample.
    leaves: Vec<u32>,
}

impl Tree {
    fn new(view: &Profile, names: &mut Names) -> Self {
        let frames: Vec<_> = view.frames.iter().map(|frame| names.frame(frame)).collect();
        // Frames that differ only in their address become one.
        let mut stacks = Stacks::default();
        let mut merged = vec![StackId::EMPTY];
        for (callers, frame) in view.stacks.nodes() {
            merged.push(stacks.push(merged[callers.0 as usize], frames[frame.0 as usize]));
        }
        let links: Vec<_> =
            stacks.nodes().map(|(callers, frame)| (callers.0 as usize, frame)).collect();
        let mut sizes = vec![1_u32; links.len() + 1];
        for (index, &(parent, _)) in links.iter().enumerate().rev() {
            sizes[parent] += sizes[index + 1];
        }
        let mut nodes = vec![(0, FrameId(0)); sizes.len()];
        let (mut positions, mut next_free) = (vec![0], vec![1]);
        for (&(parent, frame), size) in links.iter().zip(&sizes[1..]) {
            let position = next_free[parent];
            next_free[parent] += size;
            nodes[position as usize] = (position - positions[parent], frame);
            positions.push(position);
            next_free.push(position + 1);
        }
        let leaf = |sample: &Sample| positions[merged[sample.stack.0 as usize].0 as usize];
        Self { nodes, leaves: view.samples.iter().map(leaf).collect() }
    }
}
