//! The scheduler's jobs, and when each is claimed next.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use super::job::Job;
use crate::clock::Moment;

pub struct Entry {
    pub job: Rc<Job>,
    pub due: Moment,
    /// Whether the last claim failed, and so may have been granted with no reply.
    pub is_unsure: bool,
    /// Whether the server refused the last statement that claimed it, maybe for another job.
    pub is_suspect: bool,
}

/// The part of a lease that is allowed for starting one attempt, while nothing is renewed.
const LEASE_FOR_A_START: Duration = Duration::from_millis(250);
/// Other hosts cannot claim a job until the statement that has claimed it is over.
const MOST_AT_ONCE: u128 = 50;

#[derive(Default)]
pub struct Agenda(HashMap<String, Entry>);

impl Agenda {
    /// Each job is due at once.
    pub fn replace(&mut self, jobs: Vec<Job>) {
        let old = std::mem::take(&mut self.0);
        for job in jobs {
            let entry = Entry {
                is_unsure: old.get(&job.name).is_some_and(|it| it.is_unsure),
                is_suspect: false,
                due: Moment::now(),
                job: Rc::new(job),
            };
            self.0.insert(entry.job.name.clone(), entry);
        }
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.0.values()
    }

    /// The jobs to claim in the next statement, of those that are due.
    pub fn next_claims(&mut self, shortest_lease: Duration) -> Vec<&mut Entry> {
        let now = Moment::now();
        let mut due = Vec::from_iter(self.0.values_mut().filter(|entry| entry.due <= now));
        due.sort_by_key(|entry| entry.due);
        let goes_alone = |entry: &&mut Entry| entry.is_unsure || entry.is_suspect;
        if due.first().is_some_and(goes_alone) {
            due.truncate(1);
        } else {
            let starts = shortest_lease.as_millis() / LEASE_FOR_A_START.as_millis();
            due.retain(|entry| !goes_alone(entry));
            due.truncate(starts.clamp(1, MOST_AT_ONCE) as usize);
        }
        due
    }

    /// Has the job claimed by `moment`, if it is on the agenda.
    pub fn hasten(&mut self, job: &str, moment: Moment) {
        if let Some(entry) = self.0.get_mut(job) {
            entry.due = entry.due.min(moment);
        }
    }
}
