//! Folds findings that have one cause into one finding.
//!
//! A missing directive shows once for each variable that it should have named, and a wrong clause
//! once for each kernel that uses the data. This comes after the suppressions, so that an entry for
//! one variable does not hide the others.

use std::collections::HashMap;
use std::hash::Hash;

use offload_formats::findings::{Kind, Site};

use super::report::Folded;

pub fn fold(mut findings: Vec<Folded>) -> Vec<Folded> {
    drop_consequences(&mut findings);
    let by_variable = fold_by(findings, |folded| {
        // Conflicts between two accesses depend on both, and not on the clause.
        let finding = Some(&folded.finding).filter(|it| it.sites.other_access.is_none())?;
        Some((finding.variable.clone()?, line(finding.sites.mapping.as_ref()?)))
    });
    fold_by(by_variable, |folded| {
        let (finding, sites) = (&folded.finding, &folded.finding.sites);
        let (_, mapping) = (finding.variable.as_ref()?, line(sites.mapping.as_ref()?));
        let (construct, release) = (sites.construct.as_ref(), sites.release.as_ref());
        let places = match finding.kind {
            Kind::StaleCopy => vec![line(construct?)],
            Kind::Uninitialized => vec![line(construct?), mapping],
            Kind::LostResult if release.is_some() => vec![line(release?)],
            // Programs often map their arrays one by one, in a function that sets them up.
            Kind::LostResult | Kind::Leak | Kind::FreedWhileMapped if !finding.is_fatal => {
                vec![Site { line: None, ..mapping }]
            }
            _ => return None,
        };
        let advice = finding.help.iter().flat_map(|help| pieces(help));
        Some((places, advice.map(|(words, _)| words).collect::<String>()))
    })
}

/// Splits advice at its backquotes, and takes the list out of each clause: "`map(to: a)`" gives
/// `map(to: ` and `a`.
fn pieces(help: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    help.split('`').enumerate().map(|(position, piece)| {
        let list_start = || match piece.find("map(") {
            Some(_) => Some(piece.find(": ")? + 2),
            None => Some(piece.find('(')? + 1),
        };
        match list_start().filter(|_| position % 2 == 1 && piece.ends_with(')')) {
            Some(start) => (&piece[..start], piece.get(start..piece.len() - 1)),
            None => (piece, None),
        }
    })
}

/// The same advice for the variables of both.
fn joined(help: &str, other: &str) -> String {
    let both =
        pieces(help).zip(pieces(other)).map(|((words, list), (_, more))| match (list, more) {
            (Some(list), Some(more)) if list != more => format!("{words}{list}, {more})"),
            (Some(list), _) => format!("{words}{list})"),
            (None, _) => words.into(),
        });
    both.collect::<Vec<_>>().join("`")
}

/// A mapping that is not ended may be freed, hold a lost result, and be left at exit. The gravest
/// of those findings stands for the others, and a leak is the last choice.
fn drop_consequences(findings: &mut Vec<Folded>) {
    let rank = |folded: &Folded| {
        let (finding, sites) = (&folded.finding, &folded.finding.sites);
        let is_at_exit = finding.kind == Kind::LostResult && sites.release.is_none();
        let subject = (finding.variable.clone(), line(sites.mapping.as_ref()?));
        (is_at_exit || matches!(finding.kind, Kind::Leak | Kind::FreedWhileMapped))
            .then_some((subject, (finding.severity, finding.kind == Kind::Leak)))
    };
    let mut gravest = HashMap::new();
    for (subject, own) in findings.iter().filter_map(rank) {
        gravest.entry(subject).and_modify(|best| *best = own.min(*best)).or_insert(own);
    }
    findings.retain(|folded| rank(folded).is_none_or(|(subject, own)| gravest[&subject] == own));
}

fn line(site: &Site) -> Site {
    Site { label: String::new(), column: None, ..site.clone() }
}

/// Folds those findings that have the same key, and say the same apart from their variables.
fn fold_by<Key: Hash + Eq>(
    findings: Vec<Folded>,
    key_of: impl Fn(&Folded) -> Option<Key>,
) -> Vec<Folded> {
    let (mut kept, mut positions) = (Vec::<Folded>::new(), HashMap::new());
    for folded in findings {
        let finding = &folded.finding;
        let name = format!("`{}`", finding.variable.as_deref().unwrap_or_default());
        let key = key_of(&folded)
            .map(|key| (key, finding.kind, finding.severity, finding.message.replace(&name, "")));
        let position = key.map(|key| *positions.entry(key).or_insert(kept.len()));
        match position.and_then(|position| kept.get_mut(position)) {
            Some(first) => include(first, folded),
            None => kept.push(folded),
        }
    }
    kept
}

fn include(first: &mut Folded, other: Folded) {
    first.absorb(&other);
    let own_place = first.sites().first().copied().map(line);
    for place in other.sites().first().copied().into_iter().chain(&other.other_places).map(line) {
        if Some(&place) != own_place.as_ref() && !first.other_places.contains(&place) {
            first.other_places.push(place);
        }
    }
    let (Some(own), Some(variable)) = (first.finding.variable.clone(), other.finding.variable)
    else {
        return;
    };
    if own == variable || first.other_variables.contains(&variable) {
        return;
    }
    for (help, more) in first.finding.help.iter_mut().zip(&other.finding.help) {
        *help = joined(help, more);
    }
    first.other_variables.push(variable);
}
