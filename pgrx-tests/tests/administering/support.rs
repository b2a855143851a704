//! Roles with a level, and a use of everything that the extension offers.

use beehive_tests::{Conn, Database, Owner};

/// In rising order. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    None,
    Monitor,
    User,
    Admin,
    Owner,
}

/// Every function and view, with the level that it needs. In this order, each succeeds.
#[rustfmt::skip]
pub const USES: &[(Level, &str)] = &[
    (Level::None, "SELECT beehive_node_id()"),
    (Level::Admin, "SELECT beehive_reset(current_database())"),
    (Level::User, "SELECT beehive_create('x')"),
    (Level::User, "SELECT beehive_try_acquire('x')"),
    (Level::User, "SELECT beehive_renew('x')"),
    (Level::User, "SELECT beehive_guard('x')"),
    (Level::User, "SELECT beehive_heartbeat()"),
    (Level::User, "SELECT beehive_unlock('x')"),
    (Level::User, "SELECT beehive_acquire('x')"),
    (Level::User, "SELECT beehive_release('x')"),
    (Level::User, "CALL beehive_lock('x')"),
    (Level::User, "SELECT beehive_acquire_all('{y,z}')"),
    (Level::User, "SELECT beehive_acquire_any('{v,w}')"),
    (Level::User, "SELECT beehive_request('queued')"),
    (Level::User, "SELECT beehive_await('queued')"),
    (Level::User, "SELECT beehive_convert('queued', shared => true)"),
    (Level::User, "SELECT beehive_request_path('a/b')"),
    (Level::User, "SELECT beehive_acquire_path('a/b')"),
    (Level::User, "SELECT beehive_balance('group', '{shard}')"),
    (Level::User, "SELECT beehive_job_start('job', permanent => true, every => '1 day', time_zone => 'Asia/Tokyo')"),
    (Level::User, "SELECT beehive_job_finish('job')"),
    (Level::User, "SELECT beehive_job_extend('job')"),
    (Level::User, "SELECT beehive_job_fail('job')"),
    (Level::User, "SELECT beehive_job_claim('tick', '* * * * * *', time_zone => 'Asia/Tokyo')"),
    (Level::Monitor, "SELECT beehive_job_times('@daily')"),
    (Level::Monitor, "TABLE beehive_job_runs"),
    (Level::Monitor, "TABLE beehive_schedules"),
    (Level::Admin, "SELECT beehive_job_pause('tick')"),
    (Level::Admin, "SELECT beehive_job_resume('tick')"),
    (Level::Admin, "SELECT beehive_job_trigger('tick')"),
    (Level::Monitor, "SELECT beehive_job_triggered()"),
    (Level::Admin, "SELECT beehive_job_cancel('tick')"),
    (Level::User, "SELECT beehive_job_retire('tick')"),
    (Level::Admin, "SELECT beehive_job_forget('tick')"),
    (Level::Monitor, "SELECT beehive_status('x')"),
    (Level::Monitor, "SELECT beehive_is_held('x')"),
    (Level::Monitor, "SELECT beehive_token('x')"),
    (Level::Monitor, "SELECT beehive_watch('x', NULL, '0')"),
    (Level::Monitor, "SELECT beehive_list('x')"),
    (Level::Monitor, "CALL beehive_follow('x', wait => '0')"),
    (Level::Monitor, "SELECT beehive_describe('x')"),
    (Level::Monitor, "SELECT beehive_report()"),
    (Level::Monitor, "TABLE beehive_locks"),
    (Level::Monitor, "TABLE beehive_held_locks"),
    (Level::Monitor, "TABLE beehive_requests"),
    (Level::Monitor, "TABLE beehive_jobs"),
    (Level::Monitor, "TABLE beehive_nodes"),
    (Level::Monitor, "TABLE beehive_events"),
    (Level::Monitor, "TABLE beehive_history"),
    (Level::Monitor, "TABLE beehive_stats"),
    (Level::Monitor, "TABLE beehive_grants"),
    (Level::Monitor, "TABLE beehive_limits"),
    (Level::Admin, "SELECT beehive_set_permits('x', NULL)"),
    (Level::Admin, "SELECT beehive_recall('x')"),
    (Level::Admin, "SELECT beehive_force_unlock('x')"),
    (Level::User, "SELECT beehive_release_node()"),
    (Level::User, "CALL beehive_attend(wait => '0')"),
    (Level::Admin, "SELECT beehive_cleanup()"),
    (Level::Admin, "SELECT beehive_end_quiet()"),
    (Level::Owner, "SELECT beehive_grant('pg_monitor')"),
    (Level::Owner, "SELECT beehive_revoke('pg_monitor')"),
];

/// Asserts that all of [`USES`] up to `level` work, and that the rest are 42501.
#[track_caller]
pub fn assert_level(conn: &mut Conn, level: Level) {
    for &(needed, sql) in USES {
        if needed <= level {
            conn.run(sql);
        } else {
            conn.fails(sql, "42501");
        }
    }
}

/// Makes a new role, which is no superuser, the database's owner, and returns its name.
pub fn new_owner(db: &Database, stem: &str) -> String {
    Owner::named(db, stem).role
}
