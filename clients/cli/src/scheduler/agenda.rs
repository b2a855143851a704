//! The scheduler's jobs, and when each is claimed next.

use std::collections::HashMap;
use std::rc::Rc;

use super::job::Job;
use crate::clock::Moment;

pub struct Entry {
    pub job: Rc<Job>,
    pub due: Moment,
    /// Whether the last claim failed, and so may have been granted with no reply.
    pub is_unsure: bool,
}

#[derive(Default)]
pub struct Agenda(HashMap<String, Entry>);

impl Agenda {
    /// A job that is new or has changed is due at once.
    pub fn replace(&mut self, jobs: Vec<Job>) {
        let mut old = std::mem::take(&mut self.0);
        for job in jobs {
            let entry = match old.remove(&job.name) {
                Some(entry) if *entry.job == job => entry,
                earlier => Entry {
                    job: Rc::new(job),
                    due: Moment::now(),
                    is_unsure: earlier.is_some_and(|it| it.is_unsure),
                },
            };
            self.0.insert(entry.job.name.clone(), entry);
        }
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.0.values()
    }

    pub fn first(&mut self) -> Option<&mut Entry> {
        self.0.values_mut().min_by_key(|entry| entry.due)
    }

    /// Has the job claimed by `moment`, if it is on the agenda.
    pub fn hasten(&mut self, job: &str, moment: Moment) {
        if let Some(entry) = self.0.get_mut(job) {
            entry.due = entry.due.min(moment);
        }
    }
}
