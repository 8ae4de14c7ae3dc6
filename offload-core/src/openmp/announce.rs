//! Tells observers of a construct as a whole.

use super::deferred::Move;
use crate::base::item::ItemList;
use crate::device::open::ThreadContext;
use crate::mapping::Rules;
use crate::observe::{self, Construct, Event, Phase};

#[cold]
pub fn begin(context: &ThreadContext, kind: Construct, nowait: bool) {
    let event = Event::Construct { kind, nowait, list: &context.list };
    observe::dispatch(context.data.rules.device, Phase::Begin, &event);
}

/// Tells observers that the construct's items are mapped, and have their device addresses.
#[cold]
pub fn entry(list: &ItemList, rules: Rules) {
    observe::note(rules.device, || Event::Entered { list, unified: rules.unified });
}

pub fn moved(context: &ThreadContext, movement: Move) {
    observe::note(context.data.rules.device, || match movement {
        Move::Away(token) => Event::Suspended { token },
        Move::Back(token) => Event::Resumed { token },
    });
}

#[cold]
pub fn end(context: &mut ThreadContext, kind: Construct, nowait: bool, succeeded: bool) {
    let (rules, list) = (context.data.rules, &context.list);
    if succeeded && kind == Construct::EnterData {
        entry(list, rules);
    }
    if succeeded && observe::wants_tables() {
        let table = context.data.summaries();
        observe::note(rules.device, || Event::Table(list.location, &table));
    }
    observe::dispatch(rules.device, Phase::End, &Event::Construct { kind, nowait, list });
}
