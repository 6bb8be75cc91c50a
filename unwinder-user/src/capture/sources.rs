//! Collects the text of the Python files that samples ran.

use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;

use rustc_hash::FxHashSet;
use unwinder_common::python::Entry;

use super::target::Target;
use crate::process::Access;
use crate::profile::Text;

const MOST_BYTES: usize = 32 << 20;
const LARGEST_FILE: u64 = 2 << 20;
const MOST_FILES: usize = 16_384;

#[derive(Default)]
pub struct Sources {
    seen: FxHashSet<Text>,
    wanted: Vec<(Rc<Access>, Text)>,
    texts: BTreeMap<Text, Text>,
    bytes: usize,
}

impl Sources {
    /// `target` ran code from `file` as `user`. It chooses the name, so it must be able to read it.
    pub fn want(&mut self, file: &Text, target: &mut Target, user: u32) {
        if file.starts_with('<') || self.seen.len() >= MOST_FILES || !self.seen.insert(file.clone())
        {
            return;
        }
        target.refresh_access();
        let access = target.access.clone().filter(|access| access.user == user);
        // Most files come from one process, which then costs one thread and one descriptor.
        let earlier = self.wanted.last().map(|(earlier, _)| earlier.clone());
        let access =
            access.map(|access| earlier.filter(|earlier| **earlier == *access).unwrap_or(access));
        self.wanted.extend(access.map(|access| (access, file.clone())));
    }

    /// For frames that the agent found itself, whose code may not have run while it recorded.
    pub fn want_all<'a>(&mut self, entries: impl Iterator<Item = &'a Entry>, target: &mut Target) {
        for entry in entries {
            let code = target.codes.get(entry.address, entry.fingerprint);
            let user = target.access.as_ref().map(|access| access.user);
            if let Some((file, user)) = code.and_then(|code| code.file.clone()).zip(user) {
                self.want(&file, target, user);
            }
        }
    }

    pub fn read_wanted(&mut self) {
        let wanted = std::mem::take(&mut self.wanted);
        for batch in wanted.chunk_by(|a, b| Rc::ptr_eq(&a.0, &b.0)).flat_map(|same| same.chunks(16))
        {
            if self.bytes >= MOST_BYTES {
                return;
            }
            let paths: Vec<_> = batch.iter().map(|(_, file)| Path::new(&**file)).collect();
            for ((_, file), text) in batch.iter().zip(batch[0].0.read_sources(&paths, LARGEST_FILE))
            {
                self.bytes += text.as_ref().map_or(0, String::len);
                self.texts.extend(text.map(|text| (file.clone(), text.into())));
            }
        }
    }

    pub fn texts(&mut self) -> BTreeMap<Text, Text> {
        self.read_wanted();
        self.texts.clone()
    }
}
