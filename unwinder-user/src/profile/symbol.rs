//! Gives each part of a function the function's own name.

/// What compilers and BOLT append to the parts and clones of a function.
const SUFFIXES: [&str; 11] = [
    "cold",
    "warm",
    "part",
    "isra",
    "constprop",
    "lto_priv",
    "localalias",
    "llvm",
    "org",
    "specialized",
    "__uniq",
];

pub fn function_name(symbol: &str) -> &str {
    let is_version = |(_, rest): &(&str, &str)| rest.starts_with('@') || rest.starts_with("GLIBC");
    let name = symbol.split_once('@').filter(is_version).map_or(symbol, |(name, _)| name);
    let name = name.split_once(" [clone .").map_or(name, |(name, _)| name);
    let is_suffix = |rest: &str| {
        let mut words = rest.split(['.', '/']);
        words.next().is_some_and(|first| SUFFIXES.contains(&first))
            && words.all(|word| {
                SUFFIXES.contains(&word) || word.bytes().all(|byte| byte.is_ascii_hexdigit())
            })
    };
    // Suffixes stack, but never deeply.
    let dots = name.rmatch_indices(['.', '/']).take(12).map(|(at, _)| at).filter(|at| *at > 0);
    let is_bolt_local = |at: usize| {
        let number = name[at..]
            .strip_prefix('/')
            .filter(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
        let rest = number.map(|rest| rest.trim_start_matches(|c: char| c.is_ascii_digit()));
        rest.is_some_and(|rest| rest.is_empty() || rest.strip_prefix('.').is_some_and(is_suffix))
    };
    let end = dots
        .filter(|at| {
            (name[*at..].starts_with('.') && is_suffix(&name[at + 1..])) || is_bolt_local(*at)
        })
        .last();
    let name = end.map_or(name, |end| &name[..end]);
    // glibc's name for its own calls of a public function.
    name.strip_prefix("__GI_").unwrap_or(name)
}

#[cfg(test)]
mod tests {
    use super::function_name;

    #[test]
    fn suffixes_are_folded_and_real_dots_stay() {
        for (symbol, name) in [
            ("x.lto_priv.0.cold.0", "x"),
            ("gc_collect.constprop.0.isra.0", "gc_collect"),
            ("visit/1.cold.0", "visit"),
            ("visit/12", "visit"),
            ("memcpy@@GLIBC_2.14", "memcpy"),
            ("ns::run(int) [clone .cold]", "ns::run(int)"),
            ("step.llvm.123456", "step"),
            ("net/http.(*conn).serve", "net/http.(*conn).serve"),
            ("main.part.func1", "main.part.func1"),
            ("memcpy@plt", "memcpy@plt"),
            ("operator/", "operator/"),
        ] {
            assert_eq!(function_name(symbol), name);
        }
    }
}
