//! How long a connection has been waiting for its client.

use crate::time::{MILLISECOND, Micros, Stamp};

const SAME_MOMENT: Micros = 10 * MILLISECOND;

/// What can be seen of a connection that is waiting for its client now.
#[derive(Clone, Copy, Debug)]
pub struct Sighting {
    /// The wall clock when it became idle in its transaction, if the server tracks that and it is.
    pub idle_since: Option<Micros>,
    /// The start of its latest statement, if the server tracks that.
    pub statement: Option<Micros>,
    /// A number that changes whenever the process does anything.
    pub progress: i64,
}

/// What the connection noted when the statement with its last beehive write had finished.
#[derive(Clone, Copy, Debug, Default)]
pub struct Note {
    pub statement: Micros,
    pub steady: Micros,
    pub skew: Micros,
}

/// The `progress` that contenders saw last, and when they first saw it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Watch {
    pub progress: i64,
    pub since: Micros,
}

/// For how long, at least, it has waited.
pub fn stalled_for(now: Stamp, sighting: Sighting, note: Note, watch: &mut Watch) -> Micros {
    if watch.since == 0 || watch.progress != sighting.progress {
        (watch.progress, watch.since) = (sighting.progress, now.steady);
    }
    let watched = now.steady - watch.since;
    let known = match sighting.idle_since {
        Some(since) if !now.stepped_since(note.skew) => now.wall - since,
        // It became idle when it made the note. A fast-path call since would have moved this.
        Some(since) if (since - note.skew - note.steady).abs() < SAME_MOMENT => {
            now.steady - note.steady
        }
        None if sighting.statement == Some(note.statement) => now.steady - note.steady,
        _ => 0,
    };
    watched.max(known)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::{HOUR, SECOND};

    fn at(steady: Micros, skew: Micros) -> Stamp {
        let wall = steady + skew;
        Stamp {
            run: 1,
            steady,
            wall,
        }
    }

    #[test]
    fn a_step_of_the_wall_clock_is_no_stall() {
        let idle = Sighting {
            idle_since: Some(10 * SECOND),
            statement: Some(9 * SECOND),
            progress: 1,
        };
        let stall = |now| stalled_for(now, idle, Note::default(), &mut Watch::default());
        assert_eq!(stall(at(12 * SECOND, 0)), 2 * SECOND);
        assert_eq!(stall(at(12 * SECOND, HOUR)), 0);
    }

    #[test]
    fn a_fast_path_call_ends_a_stall_though_it_is_no_statement() {
        let note = Note {
            statement: SECOND,
            steady: SECOND,
            skew: 0,
        };
        let stall = |idle_since, now| {
            let sighting = Sighting {
                idle_since: Some(idle_since),
                statement: Some(SECOND),
                progress: 1,
            };
            stalled_for(now, sighting, note, &mut Watch::default())
        };
        assert_eq!(stall(8 * SECOND, at(9 * SECOND, 0)), SECOND);
        assert_eq!(stall(8 * SECOND, at(9 * SECOND, HOUR)), 0);
        assert_eq!(stall(SECOND, at(9 * SECOND, HOUR)), 8 * SECOND);
    }

    #[test]
    fn progress_starts_the_watch_again() {
        let mut watch = Watch::default();
        let mut stall = |second, progress| {
            let sighting = Sighting {
                idle_since: None,
                statement: None,
                progress,
            };
            let now = at(second * SECOND, 0);
            stalled_for(now, sighting, Note::default(), &mut watch)
        };
        assert_eq!([stall(1, 7), stall(4, 7), stall(5, 8)], [0, 3 * SECOND, 0]);
    }
}
