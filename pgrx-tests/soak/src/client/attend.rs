//! A node that waits and renews by `beehive_attend`.

use std::time::Duration;

use serde_json::Value;

use super::Client;
use super::sql::Want;
use crate::history::{Hold, Op, Reply};
use crate::limits::interval;

impl Client<'_> {
    /// Waits for the turn of its request, and renews the hold a few times.
    pub(super) fn attend(&mut self, want: &Want) -> Reply {
        let (lock, terms) = (want.locks[0], want.terms);
        let (mut sent, mut reply) = (self.world.now(), Reply::Refused);
        let give_up_at = sent + want.wait;
        while matches!(reply, Reply::Refused) && sent <= give_up_at {
            sent = self.world.now();
            let sql = self.attendance("", give_up_at.saturating_sub(sent));
            reply = self.call(Op::AttendRequest, Some(lock), |conn, _| {
                let token = news(&conn.try_rows(&sql)?.concat())["gained"][0]["token"].as_i64();
                Ok(token.map_or(Reply::Refused, |token| {
                    Reply::Held([Hold { lock, token, terms }].into())
                }))
            });
        }
        // Only a hold whose lease has not run out by the caller's clock may be passed.
        while let &[hold] = reply.holds()
            && self.world.now() < sent + terms.lease
            && !self.one_in(3)
        {
            sent = self.world.now();
            let wait = Duration::from_millis(self.rng.u64(..3));
            let sql = self.attendance(&hold.token.to_string(), wait);
            reply = self.ask(Op::AttendHold, Some(lock), &sql, |text| {
                if news(text)["lost"][0] == hold.token {
                    Reply::Lost
                } else {
                    Reply::Held([hold].into())
                }
            });
        }
        reply
    }

    fn attendance(&self, held: &str, wait: Duration) -> String {
        let (node, wait) = (self.node, interval(wait));
        format!("CALL beehive_attend('{node}', '{{{held}}}', '{wait}')")
    }
}

fn news(text: &str) -> Value {
    serde_json::from_str(text).expect("the news is JSON")
}
