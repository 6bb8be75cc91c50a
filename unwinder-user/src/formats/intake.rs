//! Builds a profile from untrusted stacks, within the limits.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::error::Fault;
use super::limits;
use crate::profile::{
    Frame, FrameId, Header, Module, Profile, ProfileBuilder, Sample, Text, Thread, ThreadId,
};

#[derive(Default)]
pub struct Intake {
    builder: ProfileBuilder,
    texts: FxHashSet<Text>,
    modules: FxHashSet<Arc<Module>>,
    samples: u64,
    walked: u64,
}

impl Intake {
    /// One shared copy of a name.
    pub fn text(&mut self, text: &str) -> Text {
        if text.len() > limits::NAME_BYTES {
            let end = text.floor_char_boundary(limits::NAME_BYTES - '…'.len_utf8());
            return self.text(&format!("{}…", &text[..end]));
        }
        self.texts.get(text).cloned().unwrap_or_else(|| {
            let text = Text::from(text);
            self.texts.insert(text.clone());
            text
        })
    }

    pub fn module(&mut self, path: &str, build_id: Option<Text>) -> Arc<Module> {
        let module = Module { path: self.text(path), build_id, is_interpreter: false };
        self.modules.get(&module).cloned().unwrap_or_else(|| {
            let module = Arc::new(module);
            self.modules.insert(module.clone());
            module
        })
    }

    pub fn frame(&mut self, frame: Frame) -> Result<FrameId, Fault> {
        let id = self.builder.frame(frame);
        limits::TABLE.check(id.0).map(|()| id)
    }

    pub fn thread(&mut self, thread: Thread) -> Result<ThreadId, Fault> {
        let id = self.builder.thread(thread);
        limits::TABLE.check(id.0).map(|()| id)
    }

    pub fn add(
        &mut self,
        root_first: &[FrameId],
        thread: ThreadId,
        time: u64,
        count: u64,
    ) -> Result<(), Fault> {
        if count == 0 {
            return Ok(());
        }
        self.samples = self.samples.saturating_add(count);
        limits::SAMPLES.check(self.samples)?;
        limits::DEPTH.check(root_first.len())?;
        let nodes = self.builder.stacks.nodes().len();
        let stack = self.builder.stacks.intern(root_first.iter().copied());
        if self.builder.stacks.nodes().len() > nodes {
            self.walked += root_first.len() as u64;
            limits::WALK.check(self.walked)?;
            limits::TREE.check(self.builder.stacks.nodes().len())?;
        }
        self.builder.add(Sample { stack, thread, time, count });
        Ok(())
    }

    /// Other tools' files do not say which module is the interpreter, but its frames give it away.
    pub fn finish(self, header: Header) -> Profile {
        let mut profile = self.builder.finish(header);
        let interpreters: FxHashSet<_> = (profile.frames.iter())
            .filter(|frame| frame.is_eval_loop() || &*frame.name == "Py_BytesMain")
            .filter_map(|frame| frame.module.clone())
            .collect();
        for module in profile.frames.iter_mut().filter_map(|frame| frame.module.as_mut()) {
            if interpreters.contains(module) {
                Arc::make_mut(module).is_interpreter = true;
            }
        }
        profile
    }
}
