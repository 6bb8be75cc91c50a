//! Finds the offsets of kernel structures' members in BTF, which aya keeps private.

use std::fs::File;
use std::ops::Deref;

use unwinder_common::arch;
use unwinder_common::tables::KernelOffsets;

use super::Error;

const STRUCT: u32 = 4;
const UNION: u32 = 5;

pub fn kernel_offsets() -> Result<KernelOffsets, Error> {
    let bytes = description().map_err(Error::NoBtf)?;
    let btf =
        Btf::parse(&bytes).ok_or_else(|| Error::NoBtf(std::io::ErrorKind::InvalidData.into()))?;
    let structure = |name: &'static str| {
        btf.find(STRUCT, name)
            .map(|id| (name, id))
            .ok_or_else(|| Error::Lacks(format!("struct {name}")))
    };
    let bit = |(name, id): (&str, usize), path: &str| {
        let mut members = path.split('.');
        let found = members.try_fold((0, id), |(outer, id), name| {
            btf.member(id, name).map(|(at, id)| (outer + at, id))
        });
        found.map(|(bit, _)| bit).ok_or_else(|| Error::Lacks(format!("{name}.{path}")))
    };
    let byte = |structure, path| bit(structure, path).map(|bit| bit / 8);
    let (task, numbers) = (structure("task_struct")?, structure("pid")?);
    if !btf.has_enumerator("bpf_func_id", "BPF_FUNC_loop") {
        return Err(Error::Lacks("bpf_loop, which came with Linux 5.17".into()));
    }
    Ok(KernelOffsets {
        task_flags: byte(task, "flags")?,
        task_mm: byte(task, "mm")?,
        task_state: byte(task, "__state")?,
        task_on_cpu: byte(task, "on_cpu")?,
        task_name: byte(task, "comm")?,
        task_tid: byte(task, "pid")?,
        task_pid: byte(task, "tgid")?,
        task_leader: byte(task, "group_leader")?,
        task_numbers: byte(task, "thread_pid")?,
        task_signal: byte(task, "signal")?,
        task_thread_register: byte(task, arch::THREAD_REGISTER_MEMBER)?,
        task_robust_list: byte(task, "robust_list")
            .or(byte(task, "futex.robust_list"))
            .unwrap_or(0),
        task_in_execve_bit: bit(task, "in_execve")?,
        signal_live_threads: byte(structure("signal_struct")?, "live")?,
        mm_stack_start: byte(structure("mm_struct")?, "start_stack")?,
        numbers_level: byte(numbers, "level")?,
        numbers_array: byte(numbers, "numbers")?,
        namespace_inode: byte(structure("pid_namespace")?, "ns.inum")?,
    })
}

/// From Linux 6.16 on it can be mapped, which saves a system call for each of its pages.
fn description() -> std::io::Result<Box<dyn Deref<Target = [u8]>>> {
    const PATH: &str = "/sys/kernel/btf/vmlinux";
    // SAFETY: the kernel's own BTF never changes.
    Ok(match unsafe { memmap2::MmapOptions::new().map_copy_read_only(&File::open(PATH)?) } {
        Ok(mapped) => Box::new(mapped),
        Err(_) => Box::new(std::fs::read(PATH)?),
    })
}

struct Btf<'a> {
    types: &'a [u8],
    strings: &'a [u8],
    /// Where each type starts, by its id minus one.
    starts: Vec<u32>,
}

fn word(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
}

impl<'a> Btf<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let body = bytes.get(word(bytes, 4)? as usize..)?;
        let part = |at| body.get(word(bytes, at)? as usize..)?.get(..word(bytes, at + 4)? as usize);
        let (types, strings) = (part(8)?, part(16)?);
        let (mut starts, mut start) = (Vec::new(), 0);
        while let Some(info) = word(types, start + 4) {
            starts.push(start as u32);
            let count = (info & 0xffff) as usize;
            start += 12
                + match info >> 24 & 0x1f {
                    1 | 14 | 17 => 4,
                    3 => 12,
                    STRUCT | UNION | 15 | 19 => 12 * count,
                    6 | 13 => 8 * count,
                    _ => 0,
                };
        }
        Some(Self { types, strings, starts })
    }

    /// A type's kind, its `info` word, and its bytes.
    fn get(&self, id: usize) -> Option<(u32, u32, &'a [u8])> {
        let bytes = self.types.get(*self.starts.get(id.checked_sub(1)?)? as usize..)?;
        word(bytes, 4).map(|info| (info >> 24 & 0x1f, info, bytes))
    }

    /// Whether the type or member that `bytes` start with has this name.
    fn is_named(&self, bytes: &[u8], name: &str) -> bool {
        let text = word(bytes, 0).and_then(|offset| self.strings.get(offset as usize..));
        text.and_then(|text| text.strip_prefix(name.as_bytes()))
            .is_some_and(|rest| rest.starts_with(&[0]))
    }

    fn find(&self, wanted: u32, name: &str) -> Option<usize> {
        (1..=self.starts.len()).find(|id| {
            self.get(*id)
                .is_some_and(|(kind, _, bytes)| kind == wanted && self.is_named(bytes, name))
        })
    }

    /// A member's offset in bits, and its type. It may lie in an unnamed struct or union.
    fn member(&self, id: usize, name: &str) -> Option<(u32, usize)> {
        let (_, info, bytes) = self.get(id).filter(|(kind, ..)| matches!(*kind, STRUCT | UNION))?;
        let offset_mask = if info >> 31 == 1 { 0x00ff_ffff } else { u32::MAX };
        bytes.get(12..)?.chunks_exact(12).take((info & 0xffff) as usize).find_map(|member| {
            let (id, offset) = (word(member, 4)? as usize, word(member, 8)? & offset_mask);
            if self.is_named(member, "") {
                return self.member(id, name).map(|(inner, id)| (offset + inner, id));
            }
            self.is_named(member, name).then_some((offset, id))
        })
    }

    fn has_enumerator(&self, enumeration: &str, name: &str) -> bool {
        const ENUM: u32 = 6;
        let Some((_, info, bytes)) = self.find(ENUM, enumeration).and_then(|id| self.get(id))
        else {
            // A kernel that does not describe its helpers leaves the question to the verifier.
            return true;
        };
        let values = bytes.get(12..).unwrap_or_default().chunks_exact(8);
        values.take((info & 0xffff) as usize).any(|value| self.is_named(value, name))
    }
}
