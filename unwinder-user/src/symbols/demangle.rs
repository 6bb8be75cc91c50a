//! Rust's and C++'s names, as their programmers wrote them.

use std::fmt::{self, Write};

/// A mangled name can refer to its own parts, and so double its length every few bytes.
const LONGEST: usize = 16 << 10;

struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > LONGEST {
            return Err(fmt::Error);
        }
        self.0.write_str(text)
    }
}

/// A name that is not mangled, or would be too long, stays as it is.
pub fn demangle(name: &str) -> String {
    let name = &name[..name.floor_char_boundary(LONGEST)];
    let mut out = Bounded(String::new());
    let outcome = match rustc_demangle::try_demangle(name) {
        Ok(rust) => write!(out, "{rust:#}"),
        Err(_) if name.starts_with("_Z") || name.starts_with("_GLOBAL_") => {
            cpp_demangle::Symbol::new(name)
                .map_err(|_| fmt::Error)
                .and_then(|symbol| symbol.structured_demangle(&mut out, &Default::default()))
        }
        Err(_) => Err(fmt::Error),
    };
    outcome.map_or_else(|_| name.to_owned(), |()| out.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_c_function_is_not_taken_for_a_mangled_type() {
        assert_eq!(["f", "Pi", "_Z1fPi"].map(demangle), ["f", "Pi", "f(int*)"]);
    }

    #[test]
    fn a_name_that_would_take_gigabytes_stays_mangled() {
        // Each argument is a pair of the one before it.
        let pairs = |levels: usize| {
            let digits = "123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ".chars().take(levels);
            digits.fold("_Z1f1pI1aS0_E".to_owned(), |name, n| format!("{name}S_IS{n}_S{n}_E"))
        };
        assert_eq!(demangle(&pairs(1)), "f(p<a, a>, p<p<a, a>, p<a, a> >)");
        assert_eq!(demangle(&pairs(35)), pairs(35));
    }
}
