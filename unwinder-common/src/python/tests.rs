use bytemuck::Zeroable;

use super::code::CodeReader;
use super::*;
use crate::asyncio::{ChainHeader, Links, TaskLayout, TaskWalk};
use crate::testing::{Image, Noise};
use crate::{Memory, Stop};

const RUNTIME: Runtime = Runtime { address: 0x1000, code_type: 0xc0de };
const THREAD: u64 = 0x7777;
const STATE: u64 = 0x3100;

fn layout(border: Border) -> Layout {
    Layout {
        border,
        interpreter_threads: 8,
        thread_frame: 8,
        thread_id: 24,
        frame_code: 8,
        frame_instruction: 16,
        frame_entry: 24,
        entry_value: 3,
        frame_size: 32,
        code_version: 8,
        code_size: 16,
        code_bytecode: 16,
        ..Layout::zeroed()
    }
}

impl Host for Vec<Entry> {
    fn push(&mut self, entry: Entry) -> Result<(), Stop> {
        Vec::push(self, entry);
        Ok(())
    }

    fn meet_code(&mut self, _: &mut CodeReader, _: u64, _: u32) {}
}

/// An idle thread's state, then this one's, whose two frames run under an entry frame.
fn interpreter() -> Image {
    let mut memory = Image::default();
    memory.words(0x1000, &[0x2000]);
    memory.words(0x2000, &[0, 0x3000]);
    memory.words(0x3000, &[STATE, 0, 0, THREAD]);
    memory.words(STATE, &[0, 0x4040, 0, THREAD]);
    memory.words(0x4040, &[0x4000, 0x5100 | 1, 0x5100 + 16 + 6, 0]);
    memory.words(0x4000, &[0x7_0000, 0x5000, 0x5000 + 16 + 2, 0]);
    memory.words(0x7_0000, &[0, 0, 0, 3]);
    memory.words(0x5000, &[0xc0de, 1]);
    memory.words(0x5100, &[0xc0de, 2]);
    memory
}

fn walk(
    memory: &impl Memory,
    layout: &Layout,
    runtime: Runtime,
    thread: u64,
    memo: &mut ThreadMemo,
) -> (Vec<Entry>, Stop) {
    let (mut walk, mut entries) = (PythonWalk::zeroed(), Vec::new());
    walk.select(runtime, thread);
    walk.find_states(memory, layout, memo, 1);
    let stop = walk.run(memory, layout, &mut entries);
    (entries, stop)
}

fn addresses(memory: &Image, memo: &mut ThreadMemo) -> (Vec<u64>, Stop) {
    let (entries, stop) = walk(memory, &layout(Border::EntryFrame), RUNTIME, THREAD, memo);
    (entries.iter().map(|entry| entry.address).collect(), stop)
}

#[test]
fn frames_come_leaf_first_with_their_instructions_and_then_the_marker() {
    let (entries, stop) = walk(
        &interpreter(),
        &layout(Border::EntryFrame),
        RUNTIME,
        THREAD,
        &mut ThreadMemo::default(),
    );
    let found: Vec<_> =
        entries[..2].iter().map(|entry| (entry.address, entry.instruction)).collect();
    assert_eq!(
        (&found[..], &entries[2..], stop),
        (&[(0x5100, 6), (0x5000, 2)][..], &[Entry::marker(0x7_0000)][..], Stop::Root)
    );
}

#[test]
fn a_half_made_link_is_marked() {
    for (address, word) in [(0x4000, 0), (0x7_0000, 0x4040), (0x5000, 0xbad)] {
        let mut memory = interpreter();
        memory.words(address, &[word]);
        assert_eq!(
            addresses(&memory, &mut ThreadMemo::default()).1,
            Stop::PythonChanging,
            "{address:#x}"
        );
    }
}

#[test]
fn a_cycle_is_marked_within_a_few_turns_of_it() {
    for previous in [0x4000, 0x4040] {
        let mut memory = interpreter();
        memory.words(0x4000, &[previous]);
        let (found, stop) = addresses(&memory, &mut ThreadMemo::default());
        assert!(found.len() <= 4 && stop == Stop::PythonChanging, "{found:x?} {stop:?}");
    }
}

#[test]
fn an_entry_frame_that_still_links_to_an_earlier_caller_is_marked() {
    let layout = Layout {
        thread_frame: 0,
        thread_cframe: 16,
        cframe_previous: 8,
        ..layout(Border::EntryFrame)
    };
    let (inner_cframe, inner_entry, outer_cframe, caller) = (0x6_0000, 0x6_0100, 0x6_ff00, 0x4000);
    let returned = 0x4040;
    for (link, stop) in [(caller, Stop::Root), (returned, Stop::PythonChanging)] {
        let mut memory = interpreter();
        memory.words(STATE + 16, &[inner_cframe]);
        memory.words(0x3010, &[0x3020, THREAD, 0]);
        memory.words(inner_cframe, &[inner_entry, outer_cframe]);
        memory.words(inner_entry, &[link, 0, 0, 3]);
        memory.words(outer_cframe, &[caller, 0]);
        assert_eq!(walk(&memory, &layout, RUNTIME, THREAD, &mut ThreadMemo::default()).1, stop);
    }
}

#[test]
fn a_remembered_state_that_another_thread_has_taken_over_is_not_used() {
    let (mut memory, mut memo) = (interpreter(), ThreadMemo::default());
    addresses(&memory, &mut memo);
    memory.words(STATE + 24, &[0x8888]);
    memory.words(0x3008, &[0x4000]);
    assert_eq!(addresses(&memory, &mut memo), (vec![0x5000, 0x7_0000], Stop::Root));
}

#[test]
fn on_any_memory_the_walk_ends_within_its_bound() {
    let mut found = 0;
    for seed in 0..2000 {
        let border = [Border::None, Border::CFrameEach, Border::CFrame, Border::EntryFrame]
            [seed as usize % 4];
        let strings =
            Layout { bytes_length: 8, string_length: 8, string_ascii_data: 40, ..layout(border) };
        let layout = Layout {
            code_version: seed as u32 & 8,
            thread_cframe: 16,
            cframe_previous: 8,
            ..strings
        };
        let runtime = Runtime { address: Noise::BASE + 64, code_type: 0 };
        let (entries, _) =
            walk(&Noise(seed), &layout, runtime, Noise::BASE, &mut ThreadMemo::default());
        assert!(entries.len() <= 2 * MOST_ENTRIES as usize + 16);
        found += entries.len();
    }
    assert!(found > 1000);
}

#[test]
fn on_any_memory_the_task_walk_ends_within_its_bound() {
    let (mut tasks, mut frames, mut found) = (TaskWalk::zeroed(), PythonWalk::zeroed(), 0);
    for seed in 0..2000 {
        let mut at = TaskLayout::zeroed();
        for (index, offset) in bytemuck::bytes_of_mut(&mut at).chunks_mut(4).enumerate() {
            offset[0] = crate::mix(crate::mix(seed, index as u64), 1) as u8 & 0x18;
        }
        (at.running_tasks, at.coroutine_type) = (seed % 2 * Noise::BASE, Noise::BASE);
        let links = Links { memory: &Noise(seed), python: &layout(Border::EntryFrame), at: &at };
        tasks.find_running(&links, &frames);
        tasks.run(&links, Noise::BASE + 64, &mut frames, &mut Vec::new());
        assert!(tasks.record().len() <= 17 << 10);
        found += usize::from(tasks.record().len() > size_of::<ChainHeader>());
    }
    assert!(found > 20, "{found}");
}
