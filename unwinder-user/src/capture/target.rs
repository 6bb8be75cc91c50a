//! What the agent knows of one process that it samples.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use unwinder_common::jit::Anchor;
use unwinder_common::python::{Layout, Runtime};
use unwinder_common::tables::{Image, ImageId};

use super::binary::{Binaries, Binary, Opened};
use super::codes::Codes;
use super::generated::Generated;
use super::space::{Code, Space, SpaceIds};
use super::thread_names::ThreadNames;
use crate::cpython::Build;
use crate::kernel::Tables;
use crate::process::{self, Access, Pid, ProcessMemory, Region};
use crate::profile::{self, Text, label};

/// The interpreter that a process has mapped.
#[derive(Clone)]
pub struct Interpreter {
    pub binary: Rc<Binary>,
    pub bias: u64,
    pub runtime: Runtime,
    pub layout: Layout,
    pub minor: u8,
}

impl Interpreter {
    pub fn build(&self) -> &Build {
        self.binary.python.build.as_ref().expect("an interpreter is made from a build")
    }
}

pub struct Target {
    pub pid: Pid,
    /// `None` until the kernel program has told it.
    pub image: Option<ImageId>,
    pub space: Space,
    pub interpreter: Option<Interpreter>,
    pub jit: Anchor,
    pub codes: Codes,
    pub generated: Generated,
    pub memory: ProcessMemory,
    pub access: Option<Rc<Access>>,
    /// Whether events may have been lost since /proc was last read.
    pub is_stale: bool,
    pub created_at: u64,
    /// A program's own copies of the objects of the interpreter that it embeds.
    copied_runtime: Runtime,
    name: Text,
    pub thread_names: ThreadNames,
    /// Its parent's, or its earlier program's, until its own have been read.
    labels: BTreeMap<Text, Text>,
    description: Option<Arc<profile::Process>>,
    published: Option<Image>,
}

impl Target {
    pub fn new(pid: Pid, name: Text, ids: &mut SpaceIds, now: u64) -> Self {
        Self::in_space(pid, name, Space::new(ids), now)
    }

    fn in_space(pid: Pid, name: Text, space: Space, now: u64) -> Self {
        Self {
            pid,
            image: None,
            space,
            interpreter: None,
            jit: Anchor::default(),
            codes: Codes::default(),
            generated: Generated::default(),
            memory: ProcessMemory::new(pid),
            access: None,
            is_stale: false,
            created_at: now,
            copied_runtime: Runtime::default(),
            name,
            thread_names: ThreadNames::default(),
            labels: BTreeMap::new(),
            description: None,
            published: None,
        }
    }

    pub fn fork(&mut self, pid: Pid, now: u64) -> Self {
        Self {
            interpreter: self.interpreter.clone(),
            jit: self.jit,
            generated: self.generated.fork(),
            access: self.access.clone(),
            is_stale: self.is_stale,
            copied_runtime: self.copied_runtime,
            labels: self.description().labels.clone(),
            ..Self::in_space(pid, self.name.clone(), self.space.clone(), now)
        }
    }

    /// Keeps where the process belongs, in case it ends before that can be read again.
    pub fn succeed(&mut self, earlier: Self) {
        self.access = earlier.access;
        self.labels = earlier.labels;
        self.labels.retain(|key, _| ![label::EXECUTABLE, label::PYTHON].contains(&&**key));
    }

    pub fn refresh_access(&mut self) {
        self.access = Access::of(self.pid).ok().map(Rc::new).or(self.access.take());
    }

    pub fn rename(&mut self, name: Text) {
        (self.name, self.description) = (name, None);
    }

    pub fn map(&mut self, region: &Region, binaries: &mut Binaries, ids: &mut SpaceIds, time: u64) {
        if self.generated.open_jitdump(self.pid, region, self.access.as_deref()) {
            return;
        }
        let code = match binaries.open(self.pid, region, self.access.as_ref(), time) {
            Opened::Binary(binary) => match binary.elf.bias(region.range.start, region.offset) {
                Some(bias) => Code::File { binary, bias },
                None => Code::Unreadable,
            },
            Opened::Generated => {
                Code::Generated { source: binaries.new_source(), has_rules: Rc::default() }
            }
            Opened::Unreadable => Code::Unreadable,
        };
        self.space.map(region.range.clone(), code.clone(), time, ids);
        self.interpreter.take_if(|interpreter| {
            let eval = interpreter.build().eval.first().map(|eval| eval.start.wrapping_add(interpreter.bias));
            let is_same = |code: &Code| matches!(code, Code::File { binary, bias } if Rc::ptr_eq(binary, &interpreter.binary) && *bias == interpreter.bias);
            eval.is_some_and(|eval| region.range.contains(&eval)) && !is_same(&code)
        });
        if let (Code::File { binary, bias }, None) = (code, &self.interpreter) {
            self.labels
                .entry(label::EXECUTABLE.into())
                .or_insert_with(|| binary.module.path.clone());
            self.look_for_python(binary, bias);
        }
    }

    fn look_for_python(&mut self, binary: Rc<Binary>, bias: u64) {
        let first = |copy: u64, own: Option<u64>| {
            if copy != 0 { copy } else { own.map_or(0, |at| at.wrapping_add(bias)) }
        };
        let runtime = Runtime {
            address: first(self.copied_runtime.address, binary.python.runtime),
            code_type: first(self.copied_runtime.code_type, binary.python.code_type),
        };
        match binary.python.build {
            Some(Build { layout: Some(layout), version: Some(version), .. }) => {
                self.interpreter =
                    Some(Interpreter { binary, bias, runtime, layout, minor: version.minor });
                (self.jit, self.description) = (Anchor::default(), None);
            }
            Some(_) => {}
            None => self.copied_runtime = runtime,
        }
    }

    /// Tells the kernel what has changed.
    pub fn publish(&mut self, tables: &mut Tables) {
        let python = self
            .interpreter
            .as_ref()
            .and_then(|python| Some((python.runtime, tables.layout(&python.layout)?)));
        let (runtime, layout) = python.unwrap_or_default();
        let template = self
            .generated
            .template
            .as_ref()
            .and_then(|template| tables.template(template))
            .unwrap_or(0);
        let image = Image {
            runtime,
            layout,
            template,
            jit: self.jit,
            space: self.space.id(),
            code_epoch: self.codes.epoch,
        };
        if let Some(id) = self.image.filter(|_| self.published != Some(image)) {
            tables.set_image(id, &image);
            self.published = Some(image);
        }
    }

    /// For when the kernel has evicted the entry.
    pub fn publish_again(&mut self, tables: &mut Tables) {
        self.published = None;
        self.publish(tables);
    }

    /// Python's name for a thread, unless the kernel has one that says more.
    pub fn thread_name(&mut self, tid: Pid, kernels: &str) -> String {
        const LONGEST_IN_KERNEL: usize = 15;
        let is_inherited = kernels == &*self.name;
        let may_be_known = tid != self.pid && (is_inherited || kernels.len() == LONGEST_IN_KERNEL);
        let python = self.interpreter.as_ref().filter(|_| may_be_known);
        let own = python.and_then(|python| self.thread_names.get(self.pid, tid, python));
        own.filter(|own| is_inherited || own.starts_with(kernels)).unwrap_or(kernels).to_owned()
    }

    pub fn description(&mut self) -> &Arc<profile::Process> {
        self.description.get_or_insert_with(|| {
            if let Some(labels) = process::labels(self.pid, self.interpreter.is_some()) {
                self.labels = labels;
            }
            if let Some(version) =
                self.interpreter.as_ref().and_then(|python| python.build().version)
            {
                self.labels.insert(label::PYTHON.into(), version.to_string().into());
            }
            Arc::new(profile::Process {
                pid: self.pid,
                name: self.name.clone(),
                labels: self.labels.clone(),
            })
        })
    }
}
