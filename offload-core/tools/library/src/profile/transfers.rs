//! Groups a call's copies into the transfers that the device timed. A GPU moves small copies
//! together, and they then have one time between them.

use plugin_abi::extension::Interval;

use super::Nanoseconds;
use super::call::Operation;
use super::estimates;

/// A copy's fixed cost, as a number of bytes that would take as long to move.
const COPY_OVERHEAD: usize = 4096;

/// Shows `visit` each transfer in order, with its operations, and sets their costs.
/// `order` is only room to work in.
pub fn for_each(
    operations: &mut [Operation],
    order: &mut Vec<(Interval, usize)>,
    mut visit: impl FnMut(Interval, &mut dyn Iterator<Item = &Operation>),
) {
    order.clear();
    for (index, operation) in operations.iter_mut().enumerate() {
        match operation.interval {
            Some(interval) => order.push((interval, index)),
            None => operation.cost = estimates::one_transfer_over_pcie(operation.host.size),
        }
    }
    order.sort_by_key(|(interval, _)| interval.start);
    let mut rest = &order[..];
    while let [(first, _), others @ ..] = rest {
        let mut whole = *first;
        let overlapping = others.iter().take_while(|(next, _)| {
            let overlaps = next.start < whole.end || next == first;
            whole = if overlaps { whole.join(*next) } else { whole };
            overlaps
        });
        let members;
        (members, rest) = rest.split_at(1 + overlapping.count());

        let weight = |copy: &Operation| (copy.host.size + COPY_OVERHEAD) as f64;
        let total: f64 = members.iter().map(|&(_, index)| weight(&operations[index])).sum();
        for &(_, index) in members {
            let share = weight(&operations[index]) / total;
            operations[index].cost =
                ((whole.end - whole.start) as f64 * share).ceil() as Nanoseconds;
        }
        visit(whole, &mut members.iter().map(|&(_, index)| &operations[index]));
    }
}
