//! The moments of a job's runs, whoever decides them.

use super::{Cron, Declaration, History, Timetable};
use crate::time::Micros;

pub(super) enum Runs<'a> {
    ByTimetable(Timetable<'a>),
    /// Those that the callers' own scheduler has said to be due, in order.
    Announced(Vec<Micros>),
}

impl Runs<'_> {
    /// Hands `work` the runs of a job.
    pub fn with<T>(history: &impl History, job: &Declaration, work: impl FnOnce(&Runs) -> T) -> T {
        Self::with_parsed(history, job, job.schedule.cron(), None, work)
    }

    /// Likewise, where `cron` is the job's schedule. `announced` counts only if it has none.
    pub fn with_parsed<T>(
        history: &impl History,
        job: &Declaration,
        cron: Option<Cron>,
        announced: Option<Micros>,
        work: impl FnOnce(&Runs) -> T,
    ) -> T {
        let utc_offset = &|moment| history.utc_offset(&job.schedule.zone, moment);
        work(&match cron {
            Some(cron) => Runs::ByTimetable(Timetable { cron, utc_offset }),
            None => {
                let mut runs =
                    Vec::from_iter(job.announced.map(|it| it.run).into_iter().chain(announced));
                runs.sort_unstable();
                Runs::Announced(runs)
            }
        })
    }

    pub fn first_after(&self, moment: Micros) -> Option<Micros> {
        match self {
            Self::ByTimetable(timetable) => timetable.first_after(moment),
            Self::Announced(runs) => runs.iter().copied().find(|run| *run > moment),
        }
    }

    pub fn all_after(&self, moment: Micros) -> impl Iterator<Item = Micros> {
        std::iter::successors(self.first_after(moment), |last| self.first_after(*last))
    }

    /// The last that is later than `after` and not later than `until`.
    pub fn last_between(&self, after: Micros, until: Micros) -> Option<Micros> {
        match self {
            Self::ByTimetable(timetable) => timetable.last_between(after, until),
            Self::Announced(_) => self.all_after(after).filter(|run| *run <= until).last(),
        }
    }
}
