//! Three hosts, each a psql process, run a job every second through mishaps. One query of
//! `beehive_job_runs` then tells the story: pass `--nocapture` to read it.

use std::sync::Mutex;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use beehive_tests::{Database, Locks, PATIENCE, Psql};

/// A host asks, and if it gets nothing, sleeps for as long as the answer says.
const CLAIM: &str = "
    SELECT name, token, attempt,
           pg_sleep(CASE WHEN name IS NULL THEN extract(epoch FROM next_at - clock_timestamp()) END)
    FROM beehive_job_claim('tick', '* * * * * *', :'node', lease => '2 s', backoff => '200 ms',
                           max_attempts => 10);";

const STORY: &str = "
    SELECT to_char(scheduled_at, 'MI:SS'), attempt, node, state, to_char(started_at, 'MI:SS.MS'),
           to_char(finished_at, 'MI:SS.MS'), error
    FROM beehive_job_runs WHERE job = 'tick' ORDER BY scheduled_at, attempt";

/// Each run's states, as in `failed failed succeeded`.
const OUTCOMES: &str = "
    SELECT string_agg(state, ' ' ORDER BY attempt) FROM beehive_job_runs
    GROUP BY scheduled_at ORDER BY scheduled_at";

#[derive(Clone, Copy, PartialEq)]
enum Deed {
    Succeed,
    Fail,
    Die,
}

/// Runs the hosts until these deeds have been done in turn, by whichever host has an attempt.
fn run_fleet(db: &Database, deeds: &[Deed]) {
    let (remaining, began) = (&Mutex::new(deeds), Instant::now());
    let host = |node| {
        let mut psql = Psql::node(db, node);
        while !remaining.lock().unwrap().is_empty() {
            assert!(began.elapsed() < PATIENCE, "the job is stuck");
            let answer = psql.run(CLAIM);
            let [name, token, attempt, _] = Vec::from_iter(answer.split('|'))[..] else {
                panic!("a claim gave {answer}");
            };
            if name.is_empty() {
                continue;
            }
            let mut remaining = remaining.lock().unwrap();
            let hold = format!("'{name}', :'node', {token}");
            let is_done = match remaining.first().unwrap_or(&Deed::Succeed) {
                Deed::Succeed => psql.run(&format!(
                    "INSERT INTO work SELECT '{name}' WHERE beehive_job_finish({hold}) RETURNING true;"
                )),
                Deed::Fail => psql.run(&format!(
                    "SELECT beehive_job_fail({hold}, 'disk full on attempt {attempt}');"
                )),
                Deed::Die => {
                    // Dropping the old process sends it SIGKILL.
                    psql = Psql::node(db, node);
                    "t".to_owned()
                }
            };
            if is_done == "t" {
                remaining.split_off_first();
            }
        }
    };
    thread::scope(|scope| {
        for node in ["ada", "bly", "cog"] {
            scope.spawn(move || host(node));
        }
    });
}

#[test]
fn one_query_tells_of_a_killed_host_an_outage_and_a_run_that_failed_twice() {
    use Deed::{Die, Fail, Succeed};
    let db = Database::new();
    let mut observer = db.connect();
    observer.run("CREATE TABLE work (run text)");
    run_fleet(&db, &[Succeed, Die, Succeed, Succeed]);
    sleep(Duration::from_secs(5));
    // A later run may come between two attempts, so the failures go on until one run has had two.
    let failed_twice = |outcome: &String| outcome.matches("failed").count() >= 2;
    while !observer.rows(OUTCOMES).iter().any(failed_twice) {
        run_fleet(&db, &[Succeed, Fail, Fail, Succeed, Succeed]);
    }
    while (observer.rows(OUTCOMES).iter()).any(|it| it != "missed" && !it.ends_with("succeeded")) {
        run_fleet(&db, &[Succeed]);
    }
    println!("{}", observer.rows(STORY).join("\n"));

    let outcomes = observer.rows(OUTCOMES);
    assert!(outcomes.iter().any(|it| it.starts_with("abandoned")));
    assert!(outcomes.windows(3).any(|runs| runs == ["missed"; 3]));
    // Each second has its run, each success did the work once, and no two attempts overlapped.
    observer.gives(
        "SELECT count(DISTINCT scheduled_at) - 1 = extract(epoch FROM max(scheduled_at) - min(scheduled_at)),
                array_agg(name ORDER BY name) FILTER (WHERE state = 'succeeded')
                    = (SELECT array_agg(DISTINCT run ORDER BY run) FROM work),
                count(*) FILTER (WHERE state = 'succeeded') = (SELECT count(*) FROM work),
                bool_and(started_at >= previous_end)
         FROM (SELECT *, lag(finished_at) OVER (ORDER BY started_at) AS previous_end
               FROM beehive_job_runs) AS runs",
        "t|t|t|t",
    );
}
