//! The rules for one page of code.

use std::ops::Range;

use unwinder_common::PAGE_SIZE;
use unwinder_common::rule::{Kind, Rule};

use super::Row;

/// Rows in order of address. They do not overlap, and may leave gaps.
#[derive(Debug)]
pub struct Page {
    range: Range<u64>,
    rows: Vec<Row>,
}

impl Page {
    pub fn around(address: u64) -> Self {
        let start = address & !(PAGE_SIZE - 1);
        Self { range: start..start.saturating_add(PAGE_SIZE), rows: Vec::new() }
    }

    pub fn range(&self) -> Range<u64> {
        self.range.clone()
    }

    pub fn row(&self, address: u64) -> Option<&Row> {
        let index = self.rows.partition_point(|row| row.range.end <= address);
        self.rows.get(index).filter(|row| row.range.start <= address)
    }

    /// Adds the parts of `rows` that lie in this page's gaps.
    pub fn fill<'a>(&mut self, rows: impl IntoIterator<Item = &'a Row>) {
        for row in rows {
            let (mut start, end) =
                (row.range.start.max(self.range.start), row.range.end.min(self.range.end));
            while start < end {
                let index = self.rows.partition_point(|row| row.range.end <= start);
                let taken = self.rows.get(index).map_or(end..end, |next| next.range.clone());
                if start < taken.start {
                    self.rows.insert(index, Row { range: start..taken.start.min(end), ..*row });
                }
                start = taken.end;
            }
        }
    }

    /// Each rule with the offset at which it starts to hold. The gaps are left to the agent.
    pub fn for_kernel(&self) -> Vec<(u16, Rule)> {
        let gap = Rule::of(Kind::AskAgent);
        let mut rules = Vec::with_capacity(self.rows.len() + 8);
        let mut next = self.range.start;
        for row in &self.rows {
            if next < row.range.start {
                rules.push(((next - self.range.start) as u16, gap));
            }
            rules.push(((row.range.start - self.range.start) as u16, row.rule));
            next = row.range.end;
        }
        if next < self.range.end {
            rules.push(((next - self.range.start) as u16, gap));
        }
        rules.dedup_by_key(|(_, rule)| *rule);
        rules
    }
}

#[cfg(test)]
mod tests {
    use unwinder_common::rule::Method;

    use super::*;

    #[test]
    fn the_first_rule_for_an_address_wins_and_gaps_go_to_the_agent() {
        let rule = |offset| Rule::offset(Method::Dwarf, 7, offset);
        let row = |range, offset| Row { range, rule: rule(offset), function: None };
        let mut page = Page::around(0x1234);
        page.fill(&[row(0x0f00..0x1010, 8), row(0x1020..0x1030, 16), row(0x1008..0x1040, 24)]);
        let gap = Rule::of(Kind::AskAgent);
        let expected =
            [(0, rule(8)), (0x10, rule(24)), (0x20, rule(16)), (0x30, rule(24)), (0x40, gap)];
        assert_eq!(page.for_kernel(), expected);
        assert_eq!(page.row(0x1040), None);
    }
}
