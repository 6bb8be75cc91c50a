//! The two kinds of line in the text of `perf script`. Its `-F` option decides which fields exist.

use crate::formats::perf_names::split_place;

/// `python 1243/1250 [001] 1136.266870: 1003009 cpu-clock:u:`, with the leaf if there is no stack.
#[derive(Debug, Default, PartialEq)]
pub struct Heading<'a> {
    pub command: &'a str,
    pub pid: u32,
    pub tid: u32,
    pub nanoseconds: Option<u64>,
    pub period: u64,
    pub event: &'a str,
    pub rest: &'a str,
}

impl<'a> Heading<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        // A thread's name may hold spaces and numbers, but at most 15 bytes.
        let line = line.trim_start();
        let words = line.match_indices(' ').map(|(at, _)| at).take_while(|&at| at <= 16);
        let mut headings = words.filter_map(|at| Self::after(line[..at].trim_end(), &line[at..]));
        let first = headings.next()?;
        let timed = |heading: &Self| heading.nanoseconds.is_some();
        Some(if timed(&first) { first } else { headings.find(timed).unwrap_or(first) })
    }

    fn after(command: &'a str, mut rest: &'a str) -> Option<Self> {
        let id = |text: &str| text.parse::<i32>().ok().map(|id| id.max(0) as u32);
        let (pid, tid) = take(&mut rest, |word| {
            let (pid, tid) = word.split_once('/').unwrap_or((word, word));
            id(pid).zip(id(tid))
        })?;
        take(&mut rest, |cpu| id(cpu.strip_prefix('[')?.strip_suffix(']')?));
        let nanoseconds = take(&mut rest, nanoseconds);
        let period = take(&mut rest, |word| word.parse().ok().filter(|_| word.len() < 12));
        let event = take(&mut rest, |word| word.strip_suffix(':').filter(|_| !word.contains(';')));
        (nanoseconds.is_some() || event.is_some()).then_some(Self {
            command,
            pid,
            tid,
            nanoseconds,
            period: period.unwrap_or(0),
            event: event.unwrap_or(""),
            rest: rest.trim_start(),
        })
    }
}

/// Moves past the next word if `parse` accepts it.
fn take<'a, T>(rest: &mut &'a str, parse: impl Fn(&'a str) -> Option<T>) -> Option<T> {
    let trimmed = rest.trim_start();
    let (word, after) = trimmed.split_once(char::is_whitespace).unwrap_or((trimmed, ""));
    parse(word).inspect(|_| *rest = after)
}

fn nanoseconds(word: &str) -> Option<u64> {
    let (seconds, fraction) = word.strip_suffix(':')?.split_once(['.', ','])?;
    let scale = 10_u64.pow(9_u32.checked_sub(fraction.len().try_into().ok()?)?);
    let seconds = seconds.parse::<u64>().ok()?.checked_mul(1_000_000_000)?;
    seconds.checked_add(fraction.parse::<u64>().ok()? * scale)
}

/// `618f deflate+0x10f (/usr/lib/libz.so.1)`
#[derive(Debug, PartialEq)]
pub struct Call<'a> {
    pub address: u64,
    pub symbol: &'a str,
    pub offset: Option<u64>,
    /// `inlined` for an inlined function.
    pub module: Option<&'a str>,
}

impl<'a> Call<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        let (address, rest) = line.trim_start().split_once([' ', '\t'])?;
        let address = u64::from_str_radix(address, 16).ok()?;
        let (symbol, module) = match split_place(rest) {
            Some((symbol, module)) => (symbol.trim(), Some(module.trim_end_matches(" (deleted)"))),
            None => (rest.trim(), None),
        };
        let split = symbol.rsplit_once("+0x");
        let split = split.and_then(|(name, hex)| Some((name, u64::from_str_radix(hex, 16).ok()?)));
        let (symbol, offset) = split.map_or((symbol, None), |(name, offset)| (name, Some(offset)));
        Some(Self { address, symbol, offset, module })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_name_may_hold_spaces_and_numbers() {
        let heading = Heading::parse("pool 2 io  40/41 [003]  7.5:   250 cycles:u: ").unwrap();
        let expected = Heading {
            command: "pool 2 io",
            pid: 40,
            tid: 41,
            nanoseconds: Some(7_500_000_000),
            period: 250,
            event: "cycles:u",
            rest: "",
        };
        assert_eq!(heading, expected);
    }

    #[test]
    fn a_symbol_and_its_module_may_hold_brackets() {
        let call = Call::parse("\t 1f (anonymous namespace)::f(int)+0xa (/a (b)/x.so (deleted))");
        let (symbol, module) = ("(anonymous namespace)::f(int)", Some("/a (b)/x.so"));
        assert_eq!(call, Some(Call { address: 0x1f, symbol, offset: Some(10), module }));
    }
}
