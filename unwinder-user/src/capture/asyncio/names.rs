//! Folds task names that only number their tasks, as each would make stacks of its own.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Chain;

const MOST_OF_A_PATTERN: usize = 100;
const MOST_NAMES: usize = 1000;
/// `asyncio.run` gives it to its own task.
const MAIN: &str = "Task-1";
const DEFAULT: &str = "Task-*";

/// The names that one process's tasks have had, by their pattern.
#[derive(Default)]
pub struct Names {
    patterns: FxHashMap<String, FxHashSet<String>>,
    count: usize,
}

impl Names {
    pub fn fold_all(&mut self, mut chain: Chain) -> Chain {
        chain
            .tasks
            .iter_mut()
            .for_each(|task| task.name = self.fold(std::mem::take(&mut task.name)));
        chain
    }

    fn fold(&mut self, name: String) -> String {
        let pattern = pattern(&name);
        if pattern == DEFAULT {
            return if name == MAIN { name } else { pattern };
        }
        let has_room = self.count < MOST_NAMES;
        if !has_room && !self.patterns.contains_key(&pattern) {
            return "*".into();
        }
        let names = self.patterns.entry(pattern.clone()).or_default();
        if has_room && names.len() < MOST_OF_A_PATTERN && names.insert(name.clone()) {
            self.count += 1;
        }
        if names.contains(&name) { name } else { pattern }
    }
}

/// The name with `*` for each number, decimal or hexadecimal.
fn pattern(name: &str) -> String {
    let mut pattern = String::new();
    for piece in name.split_inclusive(|it: char| !it.is_ascii_alphanumeric()) {
        let word = piece.trim_end_matches(|it: char| !it.is_ascii_alphanumeric());
        let is_number = word.contains(|it: char| it.is_ascii_digit())
            && word.trim_start_matches("0x").chars().all(|it| it.is_ascii_hexdigit());
        for (at, character) in piece.char_indices() {
            if !(character.is_ascii_digit() || (is_number && at < word.len())) {
                pattern.push(character);
            } else if !pattern.ends_with('*') {
                pattern.push('*');
            }
        }
    }
    pattern
}

#[cfg(test)]
mod tests {
    use super::*;

    fn distinct(names: impl Iterator<Item = String>) -> FxHashSet<String> {
        let mut known = Names::default();
        names.map(|name| known.fold(name)).collect()
    }

    #[test]
    fn numbers_of_either_base_make_a_pattern() {
        assert_eq!(pattern("GET /orders/12 für worker7"), "GET /orders/* für worker*");
        assert_eq!(pattern("job 3f2a-b9c1 at 0x7fe0, added"), "job *-* at *, added");
    }

    #[test]
    fn default_names_are_one_but_for_the_main_task() {
        let names = distinct((1..50).map(|number| format!("Task-{number}")));
        assert_eq!(names, [MAIN, DEFAULT].map(String::from).into_iter().collect());
    }

    #[test]
    fn a_pool_keeps_its_names_beside_endless_requests() {
        let requests = (0..5000).map(|number| format!("request-{number}"));
        let names = distinct(requests.chain((0..8).map(|number| format!("worker-{number}"))));
        assert_eq!(names.len(), MOST_OF_A_PATTERN + 1 + 8);
        assert!(names.contains("request-*") && names.contains("worker-7"));
    }

    #[test]
    fn names_without_a_pattern_are_bounded_too() {
        let names = distinct((1..3000).map(|length| "x".repeat(length)));
        assert!(names.len() == MOST_NAMES + 1 && names.contains("*"));
    }
}
