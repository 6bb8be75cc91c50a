//! The code objects that each process has run.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::cpython::Code;

const GENERATION: usize = 32_768;
const GENERATION_BYTES: usize = 32 << 20;

/// One process's, by address and fingerprint.
#[derive(Default)]
pub struct Codes {
    current: FxHashMap<(u64, u32), Rc<Code>>,
    current_bytes: usize,
    /// For the samples that were taken before the kernel learned of the new epoch.
    previous: FxHashMap<(u64, u32), Rc<Code>>,
    pub epoch: u32,
}

impl Codes {
    pub fn get(&self, address: u64, fingerprint: u32) -> Option<&Rc<Code>> {
        let key = (address, fingerprint);
        self.current.get(&key).or_else(|| self.previous.get(&key))
    }

    pub fn insert(&mut self, address: u64, fingerprint: u32, code: Rc<Code>) {
        if self.current.len() >= GENERATION || self.current_bytes >= GENERATION_BYTES {
            self.current_bytes = 0;
            self.previous = std::mem::take(&mut self.current);
            self.epoch = self.epoch.wrapping_add(1);
        }
        self.current_bytes += code.bytes();
        self.current.insert((address, fingerprint), code);
    }
}

/// Keeps equal code objects of different processes once.
#[derive(Default)]
pub struct SharedCodes(FxHashSet<Rc<Code>>);

impl SharedCodes {
    pub fn share(&mut self, code: Code) -> Rc<Code> {
        self.0.get(&code).cloned().unwrap_or_else(|| {
            let code = Rc::new(code);
            self.0.insert(code.clone());
            code
        })
    }

    pub fn remove_unused(&mut self) {
        self.0.retain(|code| Rc::strong_count(code) > 1);
    }
}
