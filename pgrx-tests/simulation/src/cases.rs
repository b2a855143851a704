//! Single behaviours of the rules, each set up by hand.

use beehive_rules::Mode::{self, Exclusive, Semaphore, Shared};
use beehive_rules::TokenCheck::Unchecked;
use beehive_rules::inspection::listing;
use beehive_rules::invariants::{self, Violation};
use beehive_rules::jobs::hold::{self, Ending};
use beehive_rules::leases::terms::IfHeld;
use beehive_rules::leases::{acquire, force, guard, release, renew, request};
use beehive_rules::liveness::loss;
use beehive_rules::time::{HOUR, MILLISECOND, Micros, SECOND};
use beehive_rules::{
    BATCH_ROWS, Change, Decision, Entry, Flush, Holder, Kind, Lane, Lock, Obstacle, Outcome,
    Refusal, Renewal, Stop,
};

use super::bugs::NO_BUG;
use super::operations::admin::{ALLOWANCE, Admin, RETENTION};
use super::operations::holds::{Ask, Call};
use super::operations::jobs::JobCall;
use super::operations::nodes::Node;
use super::operations::server::Server;
use super::operations::transactions::Control;
use super::operations::{Operation, Step};
use super::table::Writer;
use super::view::View;
use super::world::{GRACE, Name, Setup, Standby, Who, World};

const LOCK: Name = "x";
const A: Who = 0;
const B: Who = 1;
const C: Who = 2;
const D: Who = 3;
const E: Who = 4;
/// More rows than two plans may end.
const MANY: usize = 2 * BATCH_ROWS + 100;

fn world() -> World {
    let setup = Setup {
        locks: &[LOCK],
        clients: &[
            ("a", "", 1),
            ("b", "", 1),
            ("c", "", 1),
            ("d", "", 1),
            ("e", "", 1),
        ],
        standby: Standby::None,
        synchronous_commit: true,
        has_clock_steps: false,
    };
    World::new(setup, &NO_BUG)
}

fn ask(mode: Mode, lease: Micros) -> Ask {
    Ask::new(LOCK, mode, lease)
}

fn leased_job() -> JobCall {
    JobCall::Start {
        timeout: None,
        lock: LOCK,
        is_permanent: true,
        retention: HOUR,
        lease: Some(SECOND),
    }
}

impl World {
    fn committed(&mut self, who: Who, operation: impl Operation + 'static) {
        Step::committed(who, operation).take(self).unwrap();
    }

    fn open(&mut self, who: Who, operation: impl Operation + 'static) {
        Step::open(who, operation).take(self).unwrap();
    }

    /// What blocks this client's try, if anything does.
    fn obstacle(&self, who: Who, mode: Mode) -> Option<Obstacle> {
        let terms = ask(mode, SECOND).terms(self, who);
        match acquire::acquire(&self.view(who, LOCK), &terms, None) {
            Err(Stop::Blocked(obstacle)) => Some(obstacle),
            _ => None,
        }
    }

    fn rows(&self, kind: Kind) -> Vec<Entry> {
        let rows = self.table.committed(LOCK);
        rows.filter(|row| row.kind == kind).cloned().collect()
    }

    /// Commits rows that no rule wrote.
    fn load(&mut self, rows: impl Iterator<Item = Entry>) {
        let xid = 99;
        let savepoints = 0;
        let changes = Vec::from_iter(rows.map(Change::Insert));
        self.table
            .write(LOCK, Writer { xid, savepoints }, &changes, false);
        self.table.commit(xid);
    }

    /// Commits [`MANY`] stakes with a lease of a second, each of another thread of one node.
    fn load_many(&mut self, kind: Kind, lane: Lane) {
        let first = self.last_number;
        let stamp = self.clock.now;
        self.last_number += MANY as i64;
        self.load((1..=MANY as i32).map(|count| {
            let token = first + i64::from(count);
            Entry {
                kind,
                lane,
                place: if lane == Lane::Shared { -token } else { token },
                holder: Holder {
                    node: "e".into(),
                    thread: count.to_string().into(),
                    role: 1,
                },
                token,
                hold_count: 1,
                max_sharers: count,
                lease: SECOND,
                stamp,
                ..Entry::default()
            }
        }));
    }

    /// Does what the engine does for a rule that has too many rows, but commits each batch. Answers
    /// with every plan's answer, the rule's own last.
    fn in_batches<T>(
        &mut self,
        who: Who,
        rule: impl Fn(&View) -> Decision<T>,
        clear: impl Fn(&View, Vec<Entry>) -> Decision<T>,
    ) -> Vec<T> {
        let Err(Stop::TooManyRows(lane)) = rule(&self.view(who, LOCK)) else {
            panic!("the rule did not ask for batches");
        };
        let rows = Vec::from_iter(self.view(who, LOCK).lane(lane));
        let mut answers = Vec::new();
        for batch in rows.chunks(BATCH_ROWS) {
            let plan = self.call(who, LOCK, |lock| clear(lock, batch.to_vec()));
            answers.push(plan.unwrap().answer);
            self.commit(who);
            assert!(lane == Lane::Loss || listing::exists(&self.view(who, LOCK)));
        }
        answers.push(self.call(who, LOCK, rule).unwrap().answer);
        self.commit(who);
        assert!(self.broken.is_none(), "{:?}", self.broken);
        answers
    }

    fn acquire_in_batches(&mut self, who: Who, mode: Mode) {
        let terms = ask(mode, SECOND).terms(self, who);
        let rehearsal = acquire::rehearse(&self.view(who, LOCK), &terms);
        assert!(rehearsal.unwrap().answer);
        let answers = self.in_batches(
            who,
            |lock| acquire::acquire(lock, &terms, None),
            |lock, rows| Ok(acquire::clear(lock, &terms, rows)?.map(|()| None)),
        );
        assert!(answers.last().unwrap().is_some());
    }
}

fn allowances(obstacle: Option<Obstacle>) -> Vec<(Micros, Option<String>)> {
    let transactions = obstacle
        .expect("the try is blocked")
        .transactions
        .into_iter();
    (transactions.map(|it| (it.allowance, it.node.as_deref().map(str::to_owned)))).collect()
}

#[test]
fn a_stalled_taker_is_allowed_its_own_lease_after_another_permit_has_changed_hands() {
    let mut world = world();
    world.committed(A, Call::Try(ask(Semaphore(2), 100 * MILLISECOND)));
    world.committed(B, Call::Try(ask(Semaphore(2), HOUR)));
    world.pass(SECOND);
    world.open(C, Call::Try(ask(Semaphore(2), HOUR)));
    world.committed(B, Call::Unlock(LOCK));
    world.committed(D, Call::Try(ask(Semaphore(3), HOUR)));
    let blocking = allowances(world.obstacle(E, Semaphore(3)));
    assert_eq!(blocking, [(HOUR, Some("c".to_owned()))]);
}

#[test]
fn a_stalled_administrator_is_not_allowed_the_forced_holds_lease() {
    for lease in [MILLISECOND, HOUR] {
        let mut world = world();
        world.committed(A, Call::Try(ask(Exclusive, lease)));
        world.open(B, Admin::ForceUnlock(LOCK, None));
        assert_eq!(
            allowances(world.obstacle(C, Exclusive)),
            [(ALLOWANCE, None)]
        );
    }
}

#[test]
fn a_dead_keepers_hold_expires_though_the_server_crashes_within_each_lease() {
    let mut world = world();
    let kept = Ask {
        keep_alive: true,
        ..ask(Exclusive, 2 * SECOND)
    };
    world.committed(A, Call::Try(kept));
    let lost = 0;
    let down = SECOND;
    let idle = 0;
    let crashes = (1..100).find(|_| {
        world.open(A, Server::Crash { lost, down, idle });
        world.committed(B, Call::Try(ask(Exclusive, HOUR)));
        world.happened.contains(&"takeover")
    });
    // The first crash starts the hold's last lease, and the grace follows that.
    assert_eq!(crashes, Some(1 + 2 + GRACE / SECOND));
}

#[test]
fn a_reentry_never_shortens_the_hold() {
    let inner = Ask {
        if_held: IfHeld::Reenter,
        ..ask(Exclusive, 200 * MILLISECOND)
    };
    for reentry in [Call::Try(inner), Call::Request(inner)] {
        let mut world = world();
        world.committed(A, Call::Try(ask(Exclusive, 10 * SECOND)));
        world.committed(A, reentry);
        world.committed(A, Call::Unlock(LOCK));
        let until = world.obstacle(B, Exclusive).map(|obstacle| obstacle.until);
        assert_eq!(until, Some(world.now() + 10 * SECOND));
    }
}

#[test]
fn a_transaction_commits_after_its_own_node_has_left_its_guarded_job() {
    let mut world = world();
    world.committed(A, leased_job());
    world.open(A, Control::Guard(LOCK));
    world.committed(A, Node::Leave);
    assert!(world.rows(Kind::Hold)[0].is_given_up());
}

#[test]
fn a_repeated_finish_is_written_and_flushed_again() {
    let mut world = world();
    world.committed(A, leased_job());
    world.committed(A, JobCall::Finish(LOCK));
    world.pass(SECOND);
    let lock = world.view(A, LOCK);
    let token = beehive_rules::TokenCheck::Unchecked;
    let plan = hold::end(&lock, &world.holder(A), token, Ending::Success).unwrap();
    assert!(plan.answer.is_some());
    assert_eq!(plan.outcome.flush(), Flush::Required);
    let written = Vec::from_iter(plan.changes.iter().filter_map(Change::written).cloned());
    assert_eq!(written, world.rows(Kind::Hold));
}

#[test]
fn an_expired_hold_that_a_copy_revives_beside_a_newer_one_is_not_its_holders() {
    for (old, new) in [
        (Exclusive, Exclusive),
        (Exclusive, Shared),
        (Shared, Exclusive),
    ] {
        let mut world = world();
        world.committed(A, Call::Try(ask(old, SECOND)));
        let unmarked = world.rows(Kind::Hold);
        world.pass(SECOND + RETENTION);
        world.open(C, Admin::CleanUp(LOCK));
        world.open(C, Control::Rollback);
        world.committed(B, Call::Try(ask(new, HOUR)));
        world.load(unmarked.into_iter());
        // Not even the grace after the copy's outage gives the old hold back.
        world.clock.opened = world.now();

        let lock = world.view(A, LOCK);
        let caller = world.holder(A);
        let renewal = renew::renew(&lock, &caller, None, Unchecked);
        assert!(matches!(renewal, Err(Stop::Refused(Refusal::NotHeld))));
        assert!(guard::guard(&lock, &caller, Unchecked).is_err());
        assert_eq!(guard::live_token(&lock, &caller), None);
        assert!(world.obstacle(A, old).is_some());
        let terms = ask(old, SECOND).terms(&world, A);
        let queued = request::request(&lock, &terms).unwrap();
        assert!(world.are_still_expired(A, LOCK, &queued));
        assert!(renew::renew(&world.view(B, LOCK), &world.holder(B), None, Unchecked).is_ok());
    }
}

#[test]
fn a_plain_renewal_is_recognised_and_reads_one_row() {
    let mut world = world();
    world.committed(A, Call::Try(ask(Exclusive, 2 * SECOND)));
    world.committed(B, Call::Request(ask(Shared, HOUR)));
    world.pass(SECOND);
    let lock = world.view(A, LOCK);
    let caller = world.holder(A);
    let plan = renew::renew(&lock, &caller, None, Unchecked).unwrap();
    assert_eq!(invariants::check(&lock, &plan.changes), Ok(()));
    assert_eq!(lock.rows_read.get(), 1);
    assert_eq!(plan.outcome, Outcome::Renewed(Renewal::Plain));
    assert_eq!(
        plan.restamp().map(|(_, stamp)| stamp),
        Some(world.clock.now)
    );
    let longer = renew::renew(&lock, &caller, Some(HOUR), Unchecked).unwrap();
    assert!(longer.restamp().is_none());
}

#[test]
fn a_refusal_does_not_walk_the_expired_requests() {
    for mode in [Exclusive, Shared] {
        let mut world = world();
        world.committed(A, Call::Try(ask(mode, HOUR)));
        world.load_many(Kind::Request, Lane::ExclusiveQueue);
        world.pass(SECOND);
        let lock = world.view(B, LOCK);
        let terms = ask(Exclusive, SECOND).terms(&world, B);
        assert!(matches!(
            acquire::acquire(&lock, &terms, None),
            Err(Stop::Blocked(_))
        ));
        assert!(lock.rows_read.get() < 5, "{:?} rows", lock.rows_read);
    }
}

#[test]
fn a_shared_grant_and_its_check_do_not_read_the_other_sharers() {
    let mut world = world();
    world.load_many(Kind::Hold, Lane::Shared);
    let lock = world.view(A, LOCK);
    let terms = ask(Shared, SECOND).terms(&world, A);
    let plan = acquire::acquire(&lock, &terms, None).unwrap();
    assert_eq!(invariants::check(&lock, &plan.changes), Ok(()));
    assert!(lock.rows_read.get() < 5, "{:?} rows", lock.rows_read);
}

#[test]
fn many_expired_holds_are_taken_over_in_batches() {
    for mode in [Exclusive, Semaphore(2)] {
        let mut world = world();
        world.load_many(Kind::Hold, Lane::Shared);
        world.pass(SECOND);
        world.acquire_in_batches(A, mode);
        assert_eq!(world.rows(Kind::Hold).len(), 1);
        assert_eq!(world.rows(Kind::Notice).len(), MANY);
    }
}

#[test]
fn a_semaphore_takes_over_only_the_oldest_of_many_expired_permits() {
    let mut world = world();
    world.load_many(Kind::Hold, Lane::Shared);
    world.pass(SECOND);
    world.committed(A, Call::Try(ask(Semaphore(MANY as i32 - 1), SECOND)));
    let lost = Vec::from_iter(world.rows(Kind::Notice).iter().map(|notice| notice.token));
    assert_eq!(lost, [1, 2]);
}

#[test]
fn many_expired_requests_are_discarded_in_batches() {
    let mut world = world();
    world.load_many(Kind::Request, Lane::ExclusiveQueue);
    world.pass(SECOND);
    world.acquire_in_batches(A, Shared);
    assert!(world.rows(Kind::Request).is_empty());
}

#[test]
fn one_live_hold_behind_many_expired_ones_refuses_before_any_batch() {
    let mut world = world();
    world.committed(A, Call::Try(ask(Shared, HOUR)));
    world.load_many(Kind::Hold, Lane::Shared);
    world.pass(SECOND);
    assert!(world.obstacle(B, Exclusive).is_some());
}

#[test]
fn many_holds_are_forced_and_their_notices_dropped_in_batches() {
    let mut world = world();
    world.load_many(Kind::Hold, Lane::Shared);
    let ended = world.in_batches(
        A,
        |lock| force::force_unlock(lock, None, Unchecked, ALLOWANCE),
        |lock, rows| force::clear(lock, None, Unchecked, ALLOWANCE, rows),
    );
    assert_eq!(ended.iter().sum::<i64>(), MANY as i64);
    assert_eq!(
        (world.rows(Kind::Hold).len(), world.rows(Kind::Marker).len()),
        (0, 1)
    );

    let node = world.holder(E);
    world.in_batches(
        E,
        |lock| release::release(lock, &node, Unchecked),
        |lock, rows| Ok(release::clear(lock, &node, Unchecked, rows)?.map(|()| false)),
    );
    assert!(world.rows(Kind::Notice).is_empty());
}

#[test]
fn the_queue_lists_requests_and_blocked_calls_once_each_in_order() {
    let mut world = world();
    world.committed(A, Call::Try(ask(Exclusive, HOUR)));
    world.committed(B, Call::Request(ask(Shared, HOUR)));
    world.committed(C, Call::Acquire(ask(Exclusive, HOUR)));
    world.committed(D, Call::Request(ask(Semaphore(2), HOUR)));
    world.committed(E, Call::Request(ask(Exclusive, HOUR)));
    world.committed(D, Call::Acquire(ask(Semaphore(2), HOUR)));
    world.open(B, Call::KeepPlace(LOCK));
    let lock = world.view(A, LOCK);
    let queue = listing::queue(&lock).map(|it| format!("{} {:?}", it.holder.node, it.pid));
    assert_eq!(
        Vec::from_iter(queue),
        ["b None", "c Some(2)", "d Some(3)", "e None"]
    );
}

#[test]
fn the_invariants_refuse_each_kind_of_unsafe_plan() {
    let mut world = world();
    world.committed(A, Call::Try(ask(Shared, SECOND)));
    let hold = world.rows(Kind::Hold).remove(0);
    let check = |world: &World, change| invariants::check(&world.view(B, LOCK), &[change]);
    let grant = |lane, holder| Entry {
        lane,
        holder,
        token: 100,
        ..hold.clone()
    };
    let conflict = Err(Violation::GrantsBesideConflict {
        granted: 100,
        conflicting: hold.token,
    });
    let insert = |lane, who| check(&world, Change::Insert(grant(lane, world.holder(who))));
    assert_eq!(insert(Lane::Exclusive, B), conflict);
    assert_eq!(insert(Lane::Shared, A), conflict);
    assert_eq!(insert(Lane::Shared, B), Ok(()));
    let notice = loss::notice(&hold, world.clock.now, SECOND);
    assert_eq!(check(&world, Change::Insert(notice)), Ok(()));

    world.committed(A, Control::Guard(LOCK));
    let guarded = Err(Violation::EndsGuardedHold { token: hold.token });
    assert_eq!(check(&world, Change::Delete(hold.clone())), guarded);
    assert_eq!(check(&world, Change::Discard(hold.clone())), guarded);
    world.open(A, Control::Commit);

    world.open(A, Call::Renew(LOCK, None));
    let changing = world.view(B, LOCK).lane(Lane::Shared).next().unwrap();
    let unsettled = Err(Violation::WritesUnsettledRow { xid: 1 });
    assert_eq!(check(&world, Change::Delete(changing)), unsettled);
}

#[test]
fn a_waiver_does_not_hide_the_loss_of_a_hold_that_was_renewed_after_it() {
    for is_renewed in [true, false] {
        let mut world = world();
        world.committed(A, Call::Try(ask(Exclusive, SECOND)));
        world.pass(SECOND);
        world.open(B, Call::Try(ask(Exclusive, HOUR)));
        world.committed(A, Call::Release(LOCK));
        world.open(B, Control::Rollback);
        if is_renewed {
            world.committed(A, Call::Renew(LOCK, None));
        }
        world.pass(SECOND);
        world.committed(B, Call::Try(ask(Exclusive, HOUR)));
        world.committed(A, Node::Heartbeat);
        assert_eq!(world.happened.contains(&"loss reported"), is_renewed);
    }
}

/// Cleanup goes through the table in steps, and a heartbeat may come between any two of them.
#[test]
fn cleanup_removes_a_waiver_only_after_its_notice() {
    let mut world = world();
    world.committed(A, Call::Try(ask(Exclusive, SECOND)));
    world.pass(SECOND);
    world.open(B, Call::Try(ask(Exclusive, HOUR)));
    world.committed(A, Call::Release(LOCK));
    world.open(B, Control::Commit);
    world.pass(RETENTION);
    for left in [[0, 1], [0, 0]] {
        world.committed(B, Admin::CleanUp(LOCK));
        let count = |kind| world.rows(kind).len();
        assert_eq!([Kind::Notice, Kind::Waiver].map(count), left);
    }
}

/// A commit takes no mutex, so it can come between two reads of one decision.
#[test]
fn a_waiver_is_not_deleted_without_a_notice_that_commits_during_the_decision() {
    let mut world = world();
    world.committed(A, Call::Try(ask(Exclusive, SECOND)));
    world.pass(SECOND);
    world.open(B, Call::Try(ask(Exclusive, HOUR)));
    world.committed(A, Call::Release(LOCK));
    let caller = world.holder(A);
    let read = Vec::from_iter(world.view(A, LOCK).losses_of(&caller.node));
    assert_eq!(read.len(), 2);
    world.open(B, Control::Commit);
    let plan = release::clear(&world.view(A, LOCK), &caller, Unchecked, read).unwrap();
    assert!(plan.changes.is_empty(), "{:?}", plan.changes);
}
