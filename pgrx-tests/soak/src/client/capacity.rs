//! Changing a stored limit, and the mode of a hold.

use std::time::Duration;

use super::{Client, Route};
use crate::history::{Hold, Mode, Op, Pool, Reply};
use crate::limits::{HIGH_LIMIT, LOW_LIMIT};

impl Client<'_> {
    /// Lowers the limit of the weighted lock for a while. Only that lock's pooled client does, so
    /// the changes come one after another.
    pub(super) fn operate_limit(&mut self) {
        if self.route != Route::Pooled {
            return;
        }
        let lock = Pool::Weighted.lock(0);
        for (op, limit) in [(Op::LowerLimit, LOW_LIMIT), (Op::RaiseLimit, HIGH_LIMIT)] {
            let sql = format!("SELECT beehive_set_permits('{lock}', {limit})");
            self.ask(op, Some(lock), &sql, |_| Reply::Done);
            self.pause(Duration::from_millis(100));
        }
    }

    /// Converts a hold to the other mode, and answers with the hold that the caller has now.
    pub(super) fn convert(&mut self, hold: Hold) -> Reply {
        let (Hold { lock, token, .. }, node) = (hold, self.node);
        let (mut converted, shared) = (hold, hold.terms.mode == Mode::Exclusive);
        converted.terms.mode = if shared {
            Mode::Shared
        } else {
            Mode::Exclusive
        };
        // The wait ends before the server looks for a deadlock between two conversions.
        let sql = format!(
            "SELECT beehive_convert('{lock}', '{node}', shared => {shared}, wait => '20 ms', token => {token})"
        );
        let reply = self.ask(Op::Convert, Some(lock), &sql, |token| match token.parse() {
            Ok(token) => Reply::Held([Hold { token, ..converted }].into()),
            Err(_) => Reply::Refused,
        });
        match reply {
            Reply::Refused => Reply::Done,
            // Unanswered, it leaves the holder knowing neither its mode nor its token.
            Reply::Failed { .. } => Reply::Lost,
            reply => reply,
        }
    }
}
