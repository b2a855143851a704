//! The soak's clients elect leaders and make guarded writes on 0.2.0 while the new files are
//! installed and the extension is updated, and on while its tables are rewritten.

use beehive_soak::history::{FaultKind, Op};
use beehive_soak::{Options, check, report};
use clap::Parser;

#[test]
#[ignore = "make test-upgrade"]
fn the_soak_finds_no_violation_across_the_update() {
    let args = "soak --seed 1 --seconds 0 --fault upgrade --fault repack --fault vacuum_full";
    let options = Options::parse_from(args.split(' '));
    let history = beehive_soak::run(&options);
    let violations = check::run(&history);
    report::summary(&history);
    report::verdict(options.seed, &history, &violations);
    assert!(violations.is_empty());

    let fault = &history.faults[0];
    assert_eq!(fault.kind, FaultKind::Upgrade);
    for op in [Op::TryAcquire, Op::GuardedWrite] {
        let events = history.events.iter();
        let mut successes = events.filter(|event| event.op == op && event.reply.is_success());
        assert!(successes.clone().any(|event| event.told < fault.start));
        assert!(successes.any(|event| event.sent > fault.end));
    }
}
