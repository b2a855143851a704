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
fn a_server_that_gives_no_grace_after_an_outage_is_caught() {
    let (code, printed) =
        soak("--seed 7 --seconds 5 --fault long_outage --set beehive.restart_grace=0");
    assert_eq!(code, Some(1), "{printed}");
    for proof in ["overlap (1 of", "fault long_outage", "\nseed 7: "] {
        assert!(printed.contains(proof), "no {proof:?} in:\n{printed}");
    }
}
