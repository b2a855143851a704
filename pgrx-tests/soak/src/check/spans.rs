//! Works out when each holder was certain of its hold, and finds the holds lost within that time.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::recalls::Recalls;
use super::{Kind, Violation};
use crate::history::{Effect, Event, History, Hold, Lock, Node, Op, Reply, Time};
use crate::limits::{NOTICE, RETENTION};

/// The spans of each lock, in the order of their beginnings.
pub type Spans<'h> = BTreeMap<Lock, Vec<Span<'h>>>;

/// A time for which a hold certainly existed: from the reply that told of it up to `until`.
///
/// It has no gap where a renewal came late, since that renewal shows that nobody had taken over.
pub struct Span<'h> {
    pub hold: Hold,
    pub first: &'h Event,
    /// The last acknowledged renewal.
    pub last: &'h Event,
    pub release: Option<&'h Event>,
    pub until: Time,
    /// False if the holder had been told of this token before: a lost unlock brings a hold back.
    pub is_new: bool,
    /// When the holder sent an earlier call that went unanswered, and may have been the grant.
    pub doubt: Option<Time>,
    /// The end of the lease by the last renewal that no standby can have missed.
    replicated_until: Time,
    /// The holder has been told to stop, so nothing renews the hold.
    is_recalled: bool,
}

impl<'h> Span<'h> {
    pub fn from(&self) -> Time {
        self.first.told
    }

    /// Whether the lease may have run out before the holder heard of it.
    pub fn is_empty(&self) -> bool {
        self.until <= self.from()
    }

    pub fn evidence(&self) -> impl Iterator<Item = &'h Event> + use<'h> {
        [self.first, self.last].into_iter().chain(self.release)
    }
}

/// The spans of a history, and a violation for each that ended early.
pub fn of(history: &History) -> (Spans<'_>, Vec<Violation>) {
    let mut tracker = Tracker {
        history,
        effects: history.effects().collect(),
        recalls: Recalls::of(history),
        doubts: HashMap::new(),
        seen: HashSet::new(),
        closed: Spans::new(),
        violations: Vec::new(),
    };
    let mut open = HashMap::<Node, Vec<Span>>::new();
    for event in &history.events {
        let mut held = open.remove(&event.node).unwrap_or_default();
        tracker.apply(event, &mut held);
        if !held.is_empty() {
            open.insert(event.node, held);
        }
    }
    for span in open.into_values().flatten() {
        tracker.close(span);
    }
    for spans in tracker.closed.values_mut() {
        spans.sort_by_key(Span::from);
    }
    (tracker.closed, tracker.violations)
}

struct Tracker<'h> {
    history: &'h History,
    effects: Vec<Effect>,
    recalls: Recalls<'h>,
    doubts: HashMap<Node, Time>,
    seen: HashSet<(Node, Lock, i64)>,
    closed: Spans<'h>,
    violations: Vec<Violation>,
}

impl<'h> Tracker<'h> {
    /// Brings `held`, the open spans of the event's node, up to date.
    fn apply(&mut self, event: &'h Event, held: &mut Vec<Span<'h>>) {
        for span in std::mem::take(held) {
            held.extend(self.advance(span, event));
        }
        for &hold in event.reply.holds() {
            if held.iter().all(|span| span.hold.lock != hold.lock) {
                let unseen = self.seen.insert((event.node, hold.lock, hold.token));
                held.push(Span {
                    hold,
                    first: event,
                    last: event,
                    release: None,
                    until: self.lease_end(hold, event),
                    is_new: unseen || event.op == Op::Replace,
                    doubt: self.doubts.get(&event.node).copied(),
                    replicated_until: self.replicated_end(hold, event),
                    is_recalled: false,
                });
            }
        }
        if event.op.may_grant() && event.reply.is_failure() {
            self.doubts.entry(event.node).or_insert(event.sent);
        }
    }

    /// The span after its node's next event, unless that closes it.
    fn advance(&mut self, mut span: Span<'h>, event: &'h Event) -> Option<Span<'h>> {
        if event.op == Op::Leave {
            (span.release, span.until) = (Some(event), worked_until(event));
            return self.close(span);
        }
        let named = event.lock.is_none_or(|lock| lock == span.hold.lock);
        if named && event.op.gives_up() {
            span.release = Some(event);
        }
        let is_denied = named && denies(event, span.hold);
        let is_put_off = named && event.reply.is_paused() && uses_hold_by_name(event.op);
        let recall = (is_denied || is_put_off)
            .then(|| self.recall_behind(&span, event))
            .flatten();
        if is_put_off && recall.is_none() && self.must_carry_on(&span, event) {
            self.report_loss(&span, event);
        }
        // A lagging standby may never have heard of the hold. The holder has what is left of its
        // lease, and the new primary's confirmation of the hold begins another span.
        if self.commits_lost_between(span.last, event) {
            if is_denied
                && recall.is_none()
                && !self.is_withheld(event)
                && self.must_carry_on(&span, event)
            {
                self.report_loss(&span, event);
            }
            let mut holds = event.reply.holds().iter();
            let now = holds.find(|now| now.lock == span.hold.lock);
            if now.is_some_and(|now| now.token == span.hold.token) {
                // The same hold goes on in that span, for at least as long.
                span.until = span.until.min(event.told);
            }
            return if is_denied || now.is_some() || span.release.is_some() {
                self.close(span)
            } else {
                Some(span)
            };
        }
        if is_denied && let Some(recall) = recall {
            // The holder keeps what it was last told. A connection that has answered has kept its
            // hold so far, for up to a lease after the recall.
            span.is_recalled = true;
            if span.hold.terms.keep_alive {
                let kept = self.lease_end(span.hold, event);
                span.until = span
                    .until
                    .max(kept.min(recall.sent + span.hold.terms.lease));
            }
        } else if is_denied {
            if !self.is_withheld(event) && (span.hold.terms.keep_alive || event.told < span.until) {
                self.report_loss(&span, event);
            }
            span.until = span.until.min(event.told);
            return self.close(span);
        }
        if span.release.is_some() {
            return self.close(span);
        }
        if !span.is_recalled && renews(event, &span) {
            self.check_not_recalled(&span, event);
            span.last = event;
            span.until = self.lease_end(span.hold, event);
            let replicated = self.replicated_end(span.hold, event);
            span.replicated_until = span.replicated_until.max(replicated);
        }
        Some(span)
    }

    /// The first recall that may be why this call was denied. None explains a hold that is gone.
    fn recall_behind(&self, span: &Span, event: &Event) -> Option<&'h Event> {
        let is_gone = matches!(event.op, Op::Unlock | Op::Release | Op::RolledBackUnlock)
            || !event.reply.holds().is_empty();
        let since = span.doubt.unwrap_or(span.first.sent);
        let mut recalls = self.recalls.during(Some(span.hold.lock), since..event.told);
        recalls
            .next()
            .filter(|_| !is_gone || event.reply.is_paused())
    }

    /// Reports a renewal that was sent after a recall had certainly met the hold.
    fn check_not_recalled(&mut self, span: &Span<'h>, renewal: &'h Event) {
        let (lock, node) = (span.hold.lock, renewal.node);
        let mut recalls = self
            .recalls
            .during(Some(lock), span.last.sent..renewal.sent);
        let recall = recalls.find(|it| {
            it.reply.is_success()
                && [span.first.server, renewal.server] == [it.server; 2]
                && (span.from() < it.sent && it.told < renewal.sent)
                && (span.hold.terms.keep_alive || it.told < span.until)
        });
        self.violations.extend(recall.map(|recall| {
            let summary = format!("{node} renewed {lock} after it was recalled");
            Violation::new(Kind::RecallIgnored, summary, [span.first, recall, renewal])
        }));
    }

    /// Whether the call met a pause with a hold that the promoted server must have, and as live.
    fn must_carry_on(&self, span: &Span, event: &Event) -> bool {
        event.told < span.replicated_until && self.history.may_be_paused(event)
    }

    /// Whether the server may deny to this call a hold that is the caller's.
    fn is_withheld(&self, event: &Event) -> bool {
        let history = self.history;
        match event.op {
            Op::Token => {
                history.may_be_paused(event)
                    || history.may_be_unconfirmed(&(event.sent..event.told))
            }
            Op::Reacquire | Op::Replace => history.may_be_paused(event),
            _ => false,
        }
    }

    fn report_loss(&mut self, span: &Span<'h>, event: &'h Event) {
        let (lock, node) = (span.hold.lock, event.node);
        let summary = format!("{node} lost {lock} while it could still count on it");
        let evidence = span.evidence().chain([event]);
        self.violations
            .push(Violation::new(Kind::HoldLost, summary, evidence));
    }

    /// Up to when any successor knows from `renewal` that the hold is live.
    fn replicated_end(&self, hold: Hold, renewal: &Event) -> Time {
        if hold.terms.keep_alive || self.history.may_have_lost(renewal) {
            Time::ZERO
        } else {
            renewal.sent + hold.terms.lease
        }
    }

    fn close(&mut self, mut span: Span<'h>) -> Option<Span<'h>> {
        if let Some(release) = span.release {
            span.until = span.until.min(release.sent);
        }
        self.closed.entry(span.hold.lock).or_default().push(span);
        None
    }

    /// Up to when a holder can count on a hold that `renewal` confirmed.
    fn lease_end(&self, hold: Hold, renewal: &Event) -> Time {
        let lease = hold.terms.lease;
        if renewal.op == Op::Enter {
            // Its renewals are not seen, so only its end tells how long the work went on.
            return Time::ZERO;
        }
        if hold.terms.keep_alive {
            // It ends with its connection, which may be at once, or one lease after a promotion.
            return self
                .effects
                .iter()
                .fold(renewal.sent, |end, &effect| match effect {
                    Effect::Promotion { server, at } if server == renewal.server => {
                        end.min(at + lease)
                    }
                    _ => end,
                });
        }
        // A hold that is live when the server stops gets a whole lease once it is back.
        self.effects
            .iter()
            .fold(renewal.sent + lease, |end, &effect| match effect {
                Effect::Outage { server, down, up } if server == renewal.server && down <= end => {
                    end.max(up + lease)
                }
                _ => end,
            })
    }

    fn commits_lost_between(&self, earlier: &Event, later: &Event) -> bool {
        let left = earlier.server..later.server;
        !left.is_empty()
            && self.effects.iter().any(|effect| {
                matches!(effect, Effect::LostCommits { server, .. } if left.contains(server))
            })
    }
}

/// Up to when an application's work certainly counted on its lock.
///
/// A client that reports no loss vouches for the whole of the work, which lasted until the order to
/// leave at least. A loss came at an unknown time before the soak heard of it.
fn worked_until(leave: &Event) -> Time {
    match leave.reply {
        Reply::Done => leave.sent,
        _ => leave.sent.saturating_sub(NOTICE),
    }
}

fn uses_hold_by_name(op: Op) -> bool {
    matches!(op, Op::Renew | Op::GuardedWrite | Op::Unlock | Op::Release)
}

fn denies(event: &Event, hold: Hold) -> bool {
    match &event.reply {
        Reply::Lost => true,
        Reply::Refused => matches!(event.op, Op::Reacquire | Op::Replace),
        Reply::Heartbeat { lost } => lost.contains(&hold.lock),
        Reply::Held(holds) if !matches!(event.op, Op::Replace | Op::Convert) => holds
            .iter()
            .any(|now| now.lock == hold.lock && now.token != hold.token),
        _ => false,
    }
}

fn renews(event: &Event, span: &Span) -> bool {
    match &event.reply {
        // Cleanup removes a hold that has been expired for the retention, and tells nobody.
        Reply::Heartbeat { .. } => event.told < span.last.sent + span.hold.terms.lease + RETENTION,
        reply => reply.holds().iter().any(|now| now.lock == span.hold.lock),
    }
}
