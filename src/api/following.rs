//! Listing and following the locks under a prefix.

use std::rc::Rc;

use beehive_rules::NameRange;
use beehive_rules::inspection::filter::Filter;
use beehive_rules::limits::{BadArgument, Checked, NAME_CHARACTERS};

use super::args::Args;
use super::views;
use crate::engine::access::Level;
use crate::engine::{self, Call};
use crate::error::Result;
use crate::pg::function::export;
use crate::pg::text;
use crate::store::Store;

export!(super::serve; super::Allowed::At(Level::Monitor) => [list, follow]);

fn prefix(args: &mut Args) -> Checked<Rc<str>> {
    Ok(args.text("prefix", NAME_CHARACTERS)?.unwrap_or_default())
}

fn list(args: &mut Args) -> Result<()> {
    let mut range = NameRange::under(&prefix(args)?, text::greatest_character());
    let node = args.node_filter()?;
    let filter = Filter::new(node, args.text("state", NAME_CHARACTERS)?.as_deref())?;
    if let Some(last) = args.text("after", NAME_CHARACTERS)? {
        range = range.after(&last);
    }
    let mut left = match args.optional::<i32>("max_rows") {
        Some(..=0) => return Err(BadArgument::new("max_rows must be at least 1").into()),
        most => most.map_or(usize::MAX, |most| most.unsigned_abs() as usize),
    };
    let rows = args.rows();
    Call::reading(|call| {
        for name in candidates(call.store(), &range, &filter) {
            let pushed = call.with_lock(&name, |lock| views::push_matching(&rows, lock, &filter));
            left = left.saturating_sub(pushed);
            if left == 0 {
                break;
            }
        }
        Ok(())
    })
}

/// The locks in the range that may have a row which passes the filter, in order.
fn candidates<'a>(
    store: &'a Store,
    range: &NameRange,
    filter: &'a Filter,
) -> Box<dyn Iterator<Item = Rc<str>> + 'a> {
    if let Some(names) = (filter.node()).and_then(|node| store.names_held_by(node, range)) {
        return Box::new(names.into_iter());
    }
    let glimpses = store.glimpses(range);
    let promising = glimpses.filter(|glimpse| glimpse.may_have(|row| filter.may_show(row)));
    Box::new(promising.map(|glimpse| glimpse.name))
}

fn follow(args: &mut Args) -> Result<String> {
    let permission = args.may_commit("beehive_follow", "beehive_watch")?;
    let prefix = prefix(args)?;
    let seen = args.text("version", NAME_CHARACTERS)?;
    let patience = args.patience();
    Call::reading(|call| {
        call.begin_committing(permission);
        engine::follow(call, &prefix, seen.as_deref(), patience)
    })
}
