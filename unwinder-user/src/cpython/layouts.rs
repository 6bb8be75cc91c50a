//! A version's layout: its column in `layouts.txt`, overridden by the build's own debug offsets.

use rustc_hash::FxHashMap;
use unwinder_common::python::{Border, Layout};

use super::Version;

/// More than any version's `_Py_DebugOffsets` needs.
pub const DEBUG_OFFSETS_SIZE: u64 = 2048;
const TABLE: &str = include_str!("layouts.txt");

#[derive(Clone, Copy)]
struct Column(usize);

impl Column {
    fn names() -> impl Iterator<Item = &'static str> {
        TABLE.lines().take(1).flat_map(str::split_whitespace).filter(|word| word.starts_with("3."))
    }

    fn named(minor: u8, free_threaded: bool) -> Option<Self> {
        let name = format!("3.{minor}{}", if free_threaded { "t" } else { "" });
        Self::names().position(|other| other == name).map(Self)
    }

    /// The column of `minor`, else of the last version before it.
    fn nearest(minor: u8, free_threaded: bool) -> Option<Self> {
        (0..=minor).rev().find_map(|minor| Self::named(minor, free_threaded))
    }

    fn values(self) -> impl Iterator<Item = (&'static str, i64)> {
        let rows = TABLE.lines().skip(1).map(str::split_whitespace);
        rows.filter_map(move |mut row| Some((row.next()?, row.nth(self.0)?.parse().ok()?)))
    }

    /// Where aarch64 differs, it has a row of its own.
    fn get(self, field: &str) -> Option<u32> {
        let own = cfg!(target_arch = "aarch64").then(|| self.cell(&format!("arm.{field}")));
        own.flatten().or_else(|| self.cell(field))
    }

    fn cell(self, field: &str) -> Option<u32> {
        let mut rows = TABLE.lines().map(str::split_whitespace);
        let mut row = rows.find_map(|mut row| (row.next() == Some(field)).then_some(row))?;
        row.nth(self.0)?.parse().ok()
    }
}

fn word_at(debug_offsets: &[u8], place: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*debug_offsets.get(place..)?.first_chunk()?))
}

/// All of a version's offsets, for what reads objects other than frames. It is empty for a version
/// that the table lacks. A negative one is in two's complement.
#[derive(Debug, Default)]
pub struct Offsets(FxHashMap<&'static str, u64>);

impl Offsets {
    pub fn of(version: Version, debug_offsets: Option<&[u8]>) -> Self {
        let column = Column::named(version.minor, version.free_threaded);
        let values = || column.into_iter().flat_map(Column::values);
        let own = values().filter_map(|(name, place)| {
            Some((name.strip_prefix("debug.")?, word_at(debug_offsets?, place as usize)?))
        });
        let arm = values().filter(|_| cfg!(target_arch = "aarch64"));
        let arm = arm.filter_map(|(name, value)| Some((name.strip_prefix("arm.")?, value)));
        Self(values().chain(arm).map(|(name, value)| (name, value as u64)).chain(own).collect())
    }

    pub fn get(&self, name: &str) -> Option<u64> {
        self.0.get(name).copied()
    }
}

pub fn of(version: Version, debug_offsets: Option<&[u8]>) -> Option<Layout> {
    let own = Column::named(version.minor, version.free_threaded);
    if version.minor < 13 {
        return build(version, |field| own?.get(field));
    }
    let (table, places) = (debug_offsets?, Column::nearest(version.minor, false)?);
    let nearest = Column::nearest(version.minor, version.free_threaded)?;
    let field = |field: &str| match places.get(&format!("debug.{field}")) {
        Some(place) => Some(word_at(table, place as usize)?.try_into().unwrap_or(u32::MAX)),
        None => nearest.get(field),
    };
    // A field that the debug offsets leave out is known only while its neighbours are as expected.
    let are_known = |names: &[&str]| {
        own.is_some_and(|own| names.iter().all(|name| field(name) == own.get(name)))
    };
    build(version, |name| {
        field(name).filter(|_| match name {
            "code_version" => are_known(&["code_name", "code_first_line", "code_bytecode"]),
            "interpreter_code_generation" => are_known(&["interpreter_size"]),
            _ => true,
        })
    })
}

fn build(version: Version, field: impl Fn(&str) -> Option<u32>) -> Option<Layout> {
    let optional = |name| field(name).unwrap_or(0);
    let size = |names: &[&'static str]| {
        names.iter().map(|name| (optional(name) & !7).saturating_add(8)).max()
    };
    let layout = Layout {
        border: match version.minor {
            ..=9 => Border::None,
            10 => Border::CFrameEach,
            11 => Border::CFrame,
            _ => Border::EntryFrame,
        },
        runtime_interpreters: field("runtime_interpreters")?,
        interpreter_next: field("interpreter_next")?,
        interpreter_threads: field("interpreter_threads")?,
        interpreter_code_generation: optional("interpreter_code_generation"),
        runtime_gil: optional("runtime_gil"),
        interpreter_gil: optional("interpreter_gil"),
        gil_holder: field("gil_holder")?,
        gil_locked: field("gil_locked")?,
        gil_size: field("gil_size")?,
        thread_interpreter: field("thread_interpreter")?,
        thread_next: field("thread_next")?,
        thread_id: field("thread_id")?,
        thread_frame: optional("thread_frame"),
        thread_cframe: optional("thread_cframe"),
        thread_base_frame: optional("thread_base_frame"),
        cframe_frame: optional("cframe_frame"),
        cframe_previous: optional("cframe_previous"),
        frame_previous: field("frame_previous")?,
        frame_code: field("frame_code")?,
        frame_instruction: field("frame_instruction")?,
        instruction_scale: optional("instruction_scale"),
        frame_entry: optional("frame_entry"),
        entry_value: optional("entry_value"),
        frame_bytecode_copy: optional("frame_bytecode_copy"),
        frame_size: size(&[
            "frame_previous",
            "frame_code",
            "frame_instruction",
            "frame_entry",
            "frame_bytecode_copy",
        ])?,
        object_type: field("object_type")?,
        code_name: field("code_name")?,
        code_file: field("code_file")?,
        code_line_table: field("code_line_table")?,
        code_first_line: field("code_first_line")?,
        code_version: optional("code_version"),
        code_bytecode: optional("code_bytecode"),
        code_bytecode_copies: optional("code_bytecode_copies"),
        code_size: size(&[
            "code_name",
            "code_file",
            "code_line_table",
            "code_first_line",
            "code_version",
            "code_bytecode_copies",
        ])?,
        bytes_length: field("bytes_length")?,
        bytes_data: field("bytes_data")?,
        string_length: field("string_length")?,
        string_state: field("string_state")?,
        string_kind_bit: field("string_kind_bit")?,
        string_ascii_data: field("string_ascii_data")?,
        string_compact_data: field("string_compact_data")?,
    };
    is_plausible(&layout).then_some(layout)
}

/// A later version that inserts a field into its debug offsets shifts the rest, and fails here.
fn is_plausible(layout: &Layout) -> bool {
    let object_size = layout.object_type.saturating_add(8);
    let pointers = [
        layout.runtime_interpreters,
        layout.interpreter_next,
        layout.interpreter_threads,
        layout.thread_next,
        layout.thread_id,
        layout.thread_frame,
        layout.frame_previous,
        layout.frame_code,
        layout.code_name,
        layout.code_file,
        layout.code_line_table,
    ];
    let sizes = [
        layout.thread_id.saturating_add(8),
        layout.frame_size,
        layout.code_size,
        layout.string_compact_data,
    ];
    pointers.iter().all(|offset| offset % 8 == 0)
        && sizes.iter().all(|size| *size <= Layout::LARGEST_STRUCTURE)
        && [layout.thread_frame, layout.thread_cframe, layout.thread_base_frame]
            .iter()
            .all(|at| *at < layout.thread_id)
        && layout.frame_previous != layout.frame_code
        && layout.code_first_line >= object_size
        && layout.code_first_line < layout.code_file
        && layout.code_file < layout.code_name
        && layout.code_name < layout.code_line_table
        && (layout.code_bytecode == 0 || layout.code_bytecode >= layout.code_size)
        && [layout.bytes_length, layout.string_length] == [object_size; 2]
        && layout.bytes_length < layout.bytes_data
        && layout.string_length < layout.string_state
        && layout.string_state < layout.string_ascii_data
        && layout.string_ascii_data < layout.string_compact_data
}

#[cfg(test)]
mod tests {
    use super::*;

    fn version(minor: u8, free_threaded: bool) -> Version {
        Version { minor, micro: None, free_threaded }
    }

    /// The debug offsets that a build with this column holds.
    fn debug_offsets(column: Column) -> Vec<u8> {
        let mut table = vec![0; DEBUG_OFFSETS_SIZE as usize];
        for name in TABLE.lines().filter_map(|line| line.split(' ').next()?.strip_prefix("debug."))
        {
            if let Some(place) = column.get(&format!("debug.{name}")) {
                table[place as usize..][..4]
                    .copy_from_slice(&column.get(name).unwrap_or(0).to_le_bytes());
            }
        }
        table
    }

    #[test]
    fn every_column_gives_a_layout() {
        for (index, name) in Column::names().enumerate() {
            let version =
                version(name[2..].trim_end_matches('t').parse().unwrap(), name.ends_with('t'));
            let layout = of(version, Some(&debug_offsets(Column(index)))).expect(name);
            assert_eq!(layout.code_version != 0, version.minor >= 12, "{name}");
        }
        assert_eq!(of(version(7, false), None), None);
    }

    #[test]
    fn a_later_version_is_read_only_while_its_debug_offsets_keep_their_places() {
        let table = debug_offsets(Column::named(15, false).unwrap());
        let known = of(version(15, false), Some(&table)).unwrap();
        let later = of(version(16, false), Some(&table)).unwrap();
        assert_eq!(
            (later.thread_frame, later.code_name, later.code_version),
            (known.thread_frame, known.code_name, 0)
        );
        let last_place =
            Column::named(15, false).unwrap().get("debug.string_compact_data").unwrap();
        for inserted in (24..=last_place as usize).step_by(8) {
            let shifted =
                [&table[..inserted], &[8, 0, 0, 0, 0, 0, 0, 0], &table[inserted..]].concat();
            assert_eq!(of(version(16, false), Some(&shifted)), None, "a field at {inserted}");
        }
    }
}
