//! Gives the C functions that Cython generates their Python names and lines.

use crate::profile::Text;

/// The qualified Python name behind a symbol of the extension module `module`.
pub fn python_name(symbol: &str, module: &str) -> Option<String> {
    if symbol.strip_prefix("__pyx_pymod_exec_") == Some(module) {
        return Some("<module>".to_owned());
    }
    let kinds = ["pw_", "pf_", "f_", "gb_"];
    let mangled = symbol.strip_prefix("__pyx_")?;
    // One variant of a function with fused types.
    let mangled = mangled
        .strip_prefix("fuse_")
        .map_or(Some(mangled), |rest| Some(rest.split_once("__pyx_")?.1))?;
    let mut rest = kinds.iter().find_map(|kind| mangled.strip_prefix(kind))?;
    while let Some((package, after)) = scope(rest) {
        rest = after;
        if package == module {
            break;
        }
    }
    // A function's counter looks like the length of a scope, so only a capital tells a class.
    let mut name = String::new();
    while let Some((class, after)) = scope(rest)
        .filter(|(class, _)| class.trim_start_matches('_').starts_with(char::is_uppercase))
    {
        (name, rest) = (name + class + ".", after);
    }
    Some(name + rest.trim_start_matches(|c: char| c.is_ascii_digit()))
        .filter(|name| !name.is_empty())
}

/// Splits `5shape_rest` into `shape` and `rest`.
fn scope(mangled: &str) -> Option<(&str, &str)> {
    let digits = mangled.find(|c: char| !c.is_ascii_digit())?;
    let (name, rest) = mangled[digits..].split_at_checked(mangled[..digits].parse().ok()?)?;
    Some((name, rest.strip_prefix('_')?))
}

/// Where the lines of a generated C file came from, as its comments say.
pub struct Origins(Vec<(u32, Text, u32)>);

impl Origins {
    pub fn of(generated: &str) -> Self {
        let origin = |(line, number): (&str, u32)| {
            let (file, line) = line.trim().strip_prefix("/* \"")?.rsplit_once("\":")?;
            Some((number, file.into(), line.parse().ok()?))
        };
        Self(generated.lines().zip(1..).filter_map(origin).collect())
    }

    /// The file and line.
    pub fn at(&self, c_line: u32) -> Option<(Text, u32)> {
        let (_, file, line) =
            self.0[..self.0.partition_point(|(number, ..)| *number <= c_line)].last()?;
        Some((file.clone(), *line))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn symbols_give_qualified_names() {
        for (symbol, name) in [
            ("__pyx_pw_6pandas_5_libs_5algos_13rank_1d", Some("rank_1d")),
            ("__pyx_pf_5algos_4calc_sum", Some("calc_sum")),
            ("__pyx_pf_5algos_5Table_2__init__", Some("Table.__init__")),
            ("__pyx_fuse_1_0__pyx_f_5algos_kernel", Some("kernel")),
            ("__pyx_pymod_exec_algos", Some("<module>")),
            ("__Pyx_PyObject_Call", None),
            ("__pyx_tp_new_5algos_Table", None),
        ] {
            assert_eq!(python_name(symbol, "algos").as_deref(), name, "{symbol}");
        }
    }

    #[test]
    fn a_c_line_belongs_to_the_last_comment_before_it() {
        let origins =
            Origins::of("int a;\n  /* \"m.pyx\":7\n * x = 1\n */\nx = 1;\n/* \"m.pyx\":9\n*/ y();");
        assert_eq!(
            [1, 5, 7].map(|line| origins.at(line).map(|(_, line)| line)),
            [None, Some(7), Some(9)]
        );
    }
}
