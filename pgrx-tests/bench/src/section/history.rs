//! What `beehive_history` costs a hold that is too brief for it.

use super::paths::{PLAIN, cycle, entry};
use crate::options::Options;
use crate::race::race;
use crate::report::Bound::AtMost;
use crate::report::{Report, Table};

pub fn run(options: &Options, report: &mut Report) {
    let server = super::unflushed().start();
    let [on, off] = ["history_on", "history_off"].map(|name| server.create_database(name));
    (off.connect()).run("ALTER DATABASE history_off SET beehive.history_rows = 0");
    let entries = [("on", &on), ("off", &off)]
        .map(|(label, database)| entry(label, database, |client| cycle(client, PLAIN, "plain")));
    let results = race(options, &[1], &entries);

    let [on, off] = ["on", "off"].map(|label| results.median_us(label, 1));
    let what = "acquire and unlock, time with the history on ÷ off";
    report.target(what, on.over(&off), AtMost(1.05));
    let mut table = Table::new("The history and a brief hold", ["on, µs", "off, µs"]);
    table.row("acquire and unlock", [on, off]);
    report.table(table);
}
