//! The command line, and its documentation.

use std::process::Command;

use beehive_tests::{Database, beehive_program, output_of};

use super::{assert_exit, beehive};

fn printed(arguments: &[&str]) -> String {
    output_of(Command::new(beehive_program()).args(arguments))
}

#[test]
fn a_wrong_command_line_is_refused_with_its_cause() {
    let database = Database::new();
    for (arguments, cause) in [
        ("run --lease 30 x", "give a unit"),
        ("run --wait 5 x", "give a unit"),
        ("run --lease 5M x", "m for minutes"),
        ("run --lease 0s x", "at least 100ms"),
        ("run --wait 5m --no-wait x", "cannot be used with"),
        ("run --shared --permits 2 x", "cannot be used with"),
        ("run --shared --path x", "cannot be used with"),
        ("run --permits 0 x", "0 is not in 1.."),
        ("run --timeout 0s x", "leave it out"),
        ("run", "<LOCK>"),
        ("cron nightly", "<SCHEDULE>"),
    ] {
        assert_exit(beehive(&database, arguments, "true"), 2, cause);
    }
}

#[test]
fn the_man_page_and_the_completions_have_every_option_that_the_help_has() {
    let page = printed(&["man"]).replace('\\', "");
    let scripts = ["bash", "zsh", "fish"].map(|shell| printed(&["completions", shell]));
    let actions = [
        "run",
        "cron",
        "crontab",
        "status",
        "jobs",
        "job pause",
        "job cancel",
        "recall",
    ];
    let help = actions
        .map(|it| printed(&Vec::from_iter(it.split(' ').chain(["--help"]))))
        .join(" ");
    let words = help.split([' ', ',', '\n']);
    let options = Vec::from_iter(words.filter_map(|word| word.strip_prefix("--")));
    assert!(options.contains(&"no-wait") && options.contains(&"time-zone"));
    for text in scripts.iter().chain([&page]) {
        assert!(options.iter().all(|option| text.contains(option)), "{text}");
        assert!(!text.contains("warden"), "{text}");
    }
    assert!(page.contains("BEEHIVE JOB TRIGGER"), "{page}");
    assert!(page.contains(".TH beehive 1") && page.contains("BEEHIVE_TOKEN"));
}

#[test]
fn bash_completes_an_option() {
    let script = r#"source <("$0" completions bash)
                    COMP_WORDS=(beehive run --no) COMP_CWORD=2
                    _beehive beehive --no run
                    echo "${COMPREPLY[*]}""#;
    let mut bash = Command::new("bash");
    let offered = output_of(bash.args(["-c", script]).arg(beehive_program()));
    assert_eq!(offered, "--no-wait");
}
