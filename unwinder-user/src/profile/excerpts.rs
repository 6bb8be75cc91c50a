//! The parts of source files that a profile has something to say about.

use std::collections::{BTreeMap, BTreeSet};

use super::{Profile, Text};

/// No line farther than this from a sampled one is kept.
const REACH: usize = 40;
/// The same at the top level of a file, where the neighbours are other functions and settings.
const MODULE_REACH: usize = 4;

impl Profile {
    /// [`Profile::sources`] with every line outside the sampled functions left empty, so that a file
    /// that is shared carries no more source than it shows.
    pub fn source_excerpts(&self) -> BTreeMap<Text, Text> {
        let mut sampled = BTreeMap::<&Text, BTreeSet<_>>::new();
        for frame in self.frames.iter().filter(|frame| frame.line > 0) {
            if let Some(file) = &frame.file {
                let reach = if &*frame.name == "<module>" { MODULE_REACH } else { REACH };
                sampled.entry(file).or_default().insert((frame.first_line, frame.line, reach));
            }
        }
        (sampled.into_iter())
            .filter_map(|(file, lines)| {
                Some((file.clone(), excerpt(self.sources.get(file)?, &lines)))
            })
            .collect()
    }
}

/// `sampled` holds a function's first line and a line being run, counted from one, and the reach.
fn excerpt(source: &str, sampled: &BTreeSet<(u32, u32, usize)>) -> Text {
    let lines: Vec<&str> = source.lines().collect();
    let mut kept = vec![""; lines.len()];
    for &(first, line, reach) in sampled {
        let (first, line) = ((first as usize).saturating_sub(1), line as usize - 1);
        if line >= lines.len() {
            continue;
        }
        let first = first.min(line);
        let outer = indent(lines[first]).unwrap_or(0);
        let within = |text: &&&str| indent(text).is_none_or(|indent| indent > outer);
        let end = line + 1 + lines[line + 1..].iter().take(reach).take_while(within).count();
        let start = first.max(line.saturating_sub(reach));
        kept[start..end].copy_from_slice(&lines[start..end]);
        kept[first] = lines[first];
    }
    kept.join("\n").trim_end().into()
}

/// `None` for a blank line.
fn indent(line: &str) -> Option<usize> {
    line.find(|c: char| !c.is_whitespace())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_sampled_function_is_kept_and_on_its_own_lines() {
        let source = "KEY = 1\ndef f():\n    a()\n\n    b()\ndef g():\n    c()\n";
        assert_eq!(&*excerpt(source, &[(2, 3, REACH)].into()), "\ndef f():\n    a()\n\n    b()");
    }

    #[test]
    fn a_line_past_the_end_of_a_changed_file_is_ignored() {
        assert_eq!(&*excerpt("x = 1\n", &[(5, 9, REACH)].into()), "");
    }
}
