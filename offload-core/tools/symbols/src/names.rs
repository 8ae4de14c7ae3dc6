//! The source's names for the compiler's symbols.

use cpp_demangle::{DemangleOptions, Symbol};

pub const KERNEL_PREFIX: &str = "__omp_offloading_";
/// What clang and flang add to a function's name for code that they move out of it.
const OUTLINED: [&str; 2] = [".omp_outlined", "..omp_par"];

/// The function and the line of a kernel, which its name has even without `-g`:
/// `__omp_offloading_1a_2b_main_l12`.
pub fn origin_of_kernel(name: &str) -> Option<(String, u32)> {
    let (function, rest) =
        name.strip_prefix(KERNEL_PREFIX)?.splitn(3, '_').nth(2)?.rsplit_once("_l")?;
    Some((readable(function), rest.split(['_', '.']).next()?.parse().ok()?))
}

/// A kernel as `main, line 12`.
pub fn title_of_kernel(name: &str) -> String {
    origin_of_kernel(name)
        .map_or_else(|| readable(name), |(function, line)| format!("{function}, line {line}"))
}

/// The name of a function or variable, without parameters. Code that the compiler has moved out of
/// a function, such as a kernel or a parallel region, gets that function's name. Other text stays.
pub fn readable(symbol: &str) -> String {
    if let Some((function, _)) = origin_of_kernel(symbol) {
        return function;
    }
    let end = OUTLINED.iter().filter_map(|mark| symbol.find(mark)).min();
    let end = end.map(|end| symbol[..end].trim_end_matches('.'));
    let whole = end.filter(|whole| !whole.is_empty()).unwrap_or(symbol);
    fortran(whole).map(String::from).or_else(|| cpp(whole)).unwrap_or_else(|| whole.into())
}

/// flang puts a capital before each scope and before the name, as in `_QMgridPstep`.
fn fortran(symbol: &str) -> Option<&str> {
    let name = symbol.strip_prefix("_Q")?.rsplit(|letter: char| letter.is_ascii_uppercase()).next();
    name.filter(|name| !name.is_empty())
}

fn cpp(symbol: &str) -> Option<String> {
    // Without the prefix, `f` would be read as the type `float`.
    let symbol = Symbol::new(Some(symbol).filter(|symbol| symbol.starts_with("_Z"))?).ok()?;
    symbol.demangle_with_options(&DemangleOptions::new().no_params().no_return_type()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn symbols_read_as_in_the_source() {
        for (symbol, name) in [
            ("f", "f"),
            ("_Z9cut", "_Z9cut"),
            ("s.p[0:n]", "s.p[0:n]"),
            ("_ZN2ns4globE", "ns::glob"),
            ("_ZN2ns1KIfE3runERNS_1VEPS2_.omp_outlined.3", "ns::K<float>::run"),
            ("_QMgridFsolvePstep..omp_par.2", "step"),
            ("_QMgridEfield", "field"),
            ("_QQmain", "main"),
            (".omp_task_entry.", ".omp_task_entry."),
            ("__omp_offloading_fe00_9a_my_loop_l12_omp_outlined", "my_loop"),
        ] {
            assert_eq!(readable(symbol), name);
        }
        assert_eq!(title_of_kernel("__omp_offloading_fe00_9a__QFPstep_l13"), "step, line 13");
    }
}
