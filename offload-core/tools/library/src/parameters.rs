//! Finds the variables behind the arguments of a Fortran kernel.
//!
//! The debug information lists the kernel's parameters in order, but with gaps: it lacks many
//! scalars, and after optimisation the static variables too. Those are named by their symbols. The
//! others are matched in order and by shape, once from each end, and an argument gets a name only
//! if both ways agree. So some may stay without a name, but a guess is never shown.

use offload_formats::observer::FortranItem;
use offload_symbols::kernels::{Parameter, Shape};
use offload_symbols::names::readable;

pub struct Argument<'a> {
    pub item: &'a FortranItem,
    /// Its text in a clause.
    pub text: Option<String>,
    /// The symbol at its address.
    pub symbol: Option<String>,
}

pub struct Found {
    pub name: String,
    /// It comes from the symbol, and another launch may pass another variable.
    pub is_of_address: bool,
}

pub fn name(kernel: &str, arguments: &[Argument], parameters: &[Parameter]) -> Vec<Option<Found>> {
    let is_dropped = |argument: &Argument| {
        argument.symbol.as_ref().is_some_and(|symbol| {
            let name = readable(symbol);
            is_visible(symbol, kernel) && parameters.iter().all(|known| known.name != name)
        })
    };
    let all = || 0..arguments.len();
    // What looks dropped may be a dummy argument that stands for a static variable.
    let matched = matches(arguments, all().filter(|&at| !is_dropped(&arguments[at])), parameters)
        .or_else(|| matches(arguments, all(), parameters))
        .unwrap_or_default();
    let found = arguments.iter().enumerate().map(|(at, argument)| {
        match matched.iter().position(|&other| other == Some(at)) {
            Some(position) => {
                Some(Found { name: parameters[position].name.clone(), is_of_address: false })
            }
            None => {
                let symbol = argument.symbol.as_ref().filter(|symbol| symbol.starts_with("_Q"))?;
                Some(Found { name: readable(symbol), is_of_address: true })
            }
        }
    });
    found.collect()
}

/// Whether a variable belongs to a module, or to a procedure that holds the kernel. Its symbol is
/// as in `_QMgridEu` or `_QMgridFstepEu`, and the kernel's has `_QMgridPstep`. The main program is
/// a nameless `F`.
fn is_visible(symbol: &str, kernel: &str) -> bool {
    let Some((scope, _)) = symbol.rsplit_once('E').filter(|_| symbol.starts_with("_Q")) else {
        return false;
    };
    let kernel = kernel.replace("_QQmain", "_QF").replace('P', "F");
    !scope.contains('F')
        || kernel.contains(&format!("{scope}F"))
        || kernel.contains(&format!("{scope}_l"))
}

/// For each parameter, its argument among the candidates if that is certain. `None` if they cannot
/// all have one.
fn matches(
    arguments: &[Argument],
    candidates: impl DoubleEndedIterator<Item = usize> + Clone,
    parameters: &[Parameter],
) -> Option<Vec<Option<usize>>> {
    let (mut forwards, mut backwards) = (candidates.clone(), candidates.rev());
    let earliest = parameters.iter().map(|known| forwards.find(|&at| fits(&arguments[at], known)));
    let earliest: Vec<_> = earliest.collect::<Option<_>>()?;
    let latest = parameters.iter().rev();
    let latest: Vec<_> =
        latest.map(|known| backwards.find(|&at| fits(&arguments[at], known))).collect();
    Some(
        latest
            .into_iter()
            .rev()
            .zip(earliest)
            .map(|(last, first)| last.filter(|&it| it == first))
            .collect(),
    )
}

fn fits(argument: &Argument, parameter: &Parameter) -> bool {
    if let Some(text) = &argument.text {
        return text
            .split(['(', '%'])
            .next()
            .is_some_and(|it| it.eq_ignore_ascii_case(&parameter.name));
    }
    let &FortranItem { size, is_literal, is_descriptor, .. } = argument.item;
    match parameter.shape {
        Shape::Scalar(own) => is_literal || size == own,
        Shape::Described => is_descriptor,
        Shape::Array(own) => !is_literal && !is_descriptor && own.is_none_or(|own| own == size),
        Shape::Structure => !is_literal,
        Shape::Other => true,
    }
}
