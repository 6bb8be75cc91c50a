//! Decodes the three formats of line table.

/// The line of each instruction, as runs in order of their byte offsets.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Lines {
    /// Where each run ends, and its line.
    runs: Vec<(u32, u32)>,
}

impl Lines {
    /// An instruction that has no line of its own gets that of the one before it.
    pub fn decode(table: &[u8], first_line: u32, minor: u8) -> Self {
        let mut lines = Self::default();
        let (mut end, mut line) = (0_u32, first_line);
        let mut push = |length: u32, line: u32| {
            end = end.saturating_add(length);
            match lines.runs.last_mut() {
                _ if length == 0 => {}
                Some(last) if last.1 == line => last.0 = end,
                _ => lines.runs.push((end, line)),
            }
        };
        let pairs =
            table.as_chunks::<2>().0.iter().map(|[length, step]| (u32::from(*length), *step as i8));
        match minor {
            ..=9 => {
                for (length, step) in pairs {
                    push(length, line);
                    line = line.wrapping_add_signed(step.into());
                }
                push(i32::MAX as u32 / 2, line);
            }
            10 => {
                for (length, step) in pairs {
                    line = line.wrapping_add_signed(if step == i8::MIN { 0 } else { step.into() });
                    push(length, line);
                }
            }
            // Only the first byte of an entry has its high bit set.
            _ => {
                for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
                    line = line.wrapping_add_signed(match entry[0] >> 3 & 15 {
                        form @ 10..=12 => i32::from(form - 10),
                        13 | 14 => signed_varint(&entry[1..]),
                        _ => 0,
                    });
                    push(2 * (u32::from(entry[0] & 7) + 1), line);
                }
            }
        }
        lines.runs.shrink_to_fit();
        lines
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.runs[..])
    }

    pub fn at(&self, instruction: u32) -> Option<u32> {
        self.runs
            .get(self.runs.partition_point(|(end, _)| *end <= instruction))
            .map(|(_, line)| *line)
    }
}

fn signed_varint(bytes: &[u8]) -> i32 {
    let mut value = 0_u32;
    for (byte, shift) in bytes.iter().zip((0..32).step_by(6)) {
        value |= u32::from(byte & 63) << shift;
        if byte & 64 == 0 {
            break;
        }
    }
    if value & 1 == 0 { (value >> 1) as i32 } else { -((value >> 1) as i32) }
}

#[cfg(test)]
mod tests {
    use unwinder_testkit::command::output;
    use unwinder_testkit::{checkout, pythons, skip};

    use super::*;

    #[test]
    fn every_line_of_the_standard_library_agrees_with_the_interpreter() {
        for version in pythons::VERSIONS.into_iter().filter(|version| !version.ends_with('t')) {
            let Some(python) = skip::required(pythons::get(version)) else { continue };
            let listing =
                output(python.command().arg(checkout("tests/workloads/list_line_tables.py")))
                    .unwrap();
            let minor = python.minor() as u8;
            for code in listing.lines() {
                let (first_line, table, starts): (u32, Vec<u8>, Vec<(u32, u32)>) =
                    serde_json::from_str(code).unwrap();
                let lines = Lines::decode(&table, first_line, minor);
                for (instruction, line) in starts {
                    assert_eq!(lines.at(instruction), Some(line), "{version}: {code}");
                }
            }
            assert!(listing.lines().count() > 10_000, "{version}");
        }
    }

    #[test]
    fn any_bytes_give_runs_that_rise() {
        for seed in 0..1000 {
            let table: Vec<u8> =
                (0..seed % 99).map(|at| unwinder_common::mix(seed, at * 77) as u8).collect();
            for minor in [9, 10, 11] {
                assert!(
                    Lines::decode(&table, seed as u32, minor).runs.is_sorted_by_key(|run| run.0)
                );
            }
        }
    }
}
