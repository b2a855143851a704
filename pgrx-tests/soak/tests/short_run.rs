//! Runs the soak itself against real servers.

use std::process::Command;

/// The exit code and what was printed.
fn soak(args: &str) -> (Option<i32>, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_beehive-soak"));
    let output = command.args(args.split(' ')).output().expect("it runs");
    let printed = [output.stdout, output.stderr].concat();
    (
        output.status.code(),
        String::from_utf8_lossy(&printed).into(),
    )
}

#[test]
fn every_promise_holds_through_every_kind_of_fault() {
    let (code, printed) = soak("--seed 1 --seconds 20");
    assert_eq!(code, Some(0), "{printed}");
}

#[test]
fn the_command_and_the_libraries_keep_every_promise_through_a_crash_and_a_failover() {
    let (code, printed) =
        soak("--seed 1 --seconds 0 --clients --fault kill_server,lagging_failover");
    assert_eq!(code, Some(0), "{printed}");
    for proof in [" command ", " java, pooled ", " faults=2 violations=0 "] {
        assert!(printed.contains(proof), "no {proof:?} in:\n{printed}");
    }
}

#[test]
fn a_server_that_gives_no_grace_after_an_outage_is_caught() {
    // On a busy machine a run may have one outage, after which no holder happens to be overtaken.
    let args = "--seed 7 --seconds 5 --fault long_outage --set beehive.restart_grace=0";
    let missed =
        |printed: &str| printed.contains("\nseed 7: ") && !printed.contains("overlap (1 of");
    let mut runs = (0..10).map(|_| soak(args));
    let run = runs.find(|(_, printed)| !missed(printed));
    let (code, printed) = run.expect("one of ten runs has an overlap");
    assert_eq!(code, Some(1), "{printed}");
    for proof in ["overlap (1 of", "fault long_outage", "\nseed 7: "] {
        assert!(printed.contains(proof), "no {proof:?} in:\n{printed}");
    }
}

#[test]
fn a_run_that_hangs_ends_with_an_account_of_the_server() {
    let (code, printed) = soak(
        "--seed 1 --fault freeze_in_transaction --set beehive.evict_stalled=off --hang-seconds 8",
    );
    assert_eq!(code, Some(1), "{printed}");
    for proof in [
        "hang: fault freeze_",
        "|idle in transaction|",
        "|held|node-",
    ] {
        assert!(printed.contains(proof), "no {proof:?} in:\n{printed}");
    }
}

/// Patroni is stopped while its server runs on, so for a while there are two primaries.
const TWO_PRIMARIES: &str = "--seed 1 --seconds 0 --fault freeze_patroni";

#[test]
#[ignore = "make test-patroni"]
fn patroni_in_strict_synchronous_mode_keeps_every_promise() {
    let (code, printed) = soak(&format!(
        "{TWO_PRIMARIES} --fault switchover --fault partition_primary --setup patroni"
    ));
    assert_eq!(code, Some(0), "{printed}");
    assert!(printed.contains(" faults=3 violations=0 "), "{printed}");
}

const ASYNCHRONOUS_PATRONI: &str =
    "--seed 1 --seconds 0 --setup patroni_asynchronous --fault kill_primary";

#[test]
#[ignore = "make test-patroni"]
fn patroni_in_asynchronous_mode_keeps_every_promise_with_no_setting() {
    let (code, printed) = soak(&format!("{ASYNCHRONOUS_PATRONI} --fault switchover"));
    assert_eq!(code, Some(0), "{printed}");
    assert!(printed.contains(" faults=2 violations=0 "), "{printed}");
}

#[test]
#[ignore = "make test-patroni"]
fn patroni_in_asynchronous_mode_with_no_pause_is_caught() {
    let (code, printed) = soak(&format!(
        "{ASYNCHRONOUS_PATRONI} --set beehive.failover_quiet=0"
    ));
    assert_eq!(code, Some(1), "{printed}");
    assert!(printed.contains("overlap (1 of"), "{printed}");
}
