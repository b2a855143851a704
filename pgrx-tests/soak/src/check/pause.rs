//! During the pause after a promotion, nothing is granted and no heartbeat succeeds.
//!
//! A pause that is too short shows as an overlap only if a lost lease happens to outlast it. This
//! check needs no such luck.

use super::{Kind, Violation};
use crate::history::{History, Op, Pause, Time};

pub fn check(history: &History) -> Vec<Violation> {
    let mut violations = Vec::new();
    for pause in history.pauses() {
        let is_during =
            |server, told| server == pause.server && (pause.from..pause.until).contains(&told);
        let calls = history.events.iter().filter(|event| {
            is_during(event.server, event.told) && must_wait(event.op) && event.reply.is_success()
        });
        violations.extend(calls.map(|event| {
            let summary = describe(&event.op.to_string(), event.told, pause);
            Violation::new(Kind::PauseCutShort, summary, [event])
        }));
        let attempts = history.schedule.attempts.iter();
        let attempts = attempts.filter(|it| is_during(it.server, it.certain.start));
        violations.extend(attempts.map(|attempt| {
            let claim = format!("the claim of run {}", attempt.run);
            let summary = describe(&claim, attempt.certain.start, pause);
            Violation::new(Kind::PauseCutShort, summary, [])
        }));
    }
    violations
}

/// A heartbeat waits too, since its success would speak for holds that the server may lack.
fn must_wait(op: Op) -> bool {
    op.may_grant()
        || matches!(
            op,
            Op::Heartbeat | Op::PermanentJob | Op::RolledBackJob | Op::RolledBackAcquire
        )
}

fn describe(what: &str, told: Time, pause: Pause) -> String {
    let early = (pause.until - told).as_secs_f64();
    let server = pause.server;
    format!("{what} succeeded on server {server}, {early:.3} s before its pause could end")
}
