//! How far a job has got in its schedule, from the few records that tell.

use super::{ALL_TIME, History, Record, Section};
use crate::time::Micros;

pub(super) struct Progress {
    /// The closed records of the latest run that has a committed one, and of any later run.
    pub closed: Vec<Record>,
    /// Every open record, the latest run first.
    pub open: Vec<Record>,
}

impl Progress {
    /// Reads again if a transaction ends meanwhile, since some records could then be from before
    /// its commit and some from after.
    pub fn read(history: &impl History) -> Self {
        loop {
            let progress = Self::read_once(history);
            let mut writers = progress.records().filter_map(|record| record.uncommitted);
            if writers.all(|writer| history.is_in_progress(writer.xid)) {
                drop(writers);
                return progress;
            }
        }
    }

    fn read_once(history: &impl History) -> Self {
        let (mut closed, mut latest) = (Vec::new(), None);
        let mut oldest_open = *ALL_TIME.start();
        for record in history.records(Section::Closed, ALL_TIME) {
            if latest.is_some_and(|latest| record.at < latest) {
                break;
            }
            if record.is_committed() {
                (latest, oldest_open) = (Some(record.at), record.oldest_open);
            }
            let is_last_word = record.is_settled();
            closed.push(record);
            if is_last_word {
                break;
            }
        }
        let open = history.records(Section::Open, oldest_open..=Micros::MAX);
        let open = open.collect();
        Self { closed, open }
    }

    pub fn records(&self) -> impl Iterator<Item = &Record> {
        self.closed.iter().chain(&self.open)
    }

    /// Every run up to this moment has begun, or never will. None for a job that is new.
    pub fn reached(&self) -> Option<Micros> {
        self.latest(Record::is_committed)
    }

    /// Whether [`Self::reached`] depends on how an open transaction ends.
    pub fn is_undecided(&self) -> bool {
        self.reached() != self.latest(Record::survives_commit)
    }

    fn latest(&self, counts: impl Fn(&Record) -> bool) -> Option<Micros> {
        let records = self.records().filter(|record| counts(record));
        records.map(|record| record.at).max()
    }
}
