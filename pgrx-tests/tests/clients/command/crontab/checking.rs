//! Reading a crontab, as `--check` shows it.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::Path;
use std::process::Command;

use beehive_tests::{Database, Process, Sandbox, beehive_program};
use nix::unistd::Uid;

use crate::command::assert_exit;

fn command(options: &str, file: &Path) -> Command {
    let mut command = Command::new(beehive_program());
    command
        .args(["crontab", "--check"])
        .args(options.split_whitespace());
    command.arg(file).env("TZ", "America/New_York");
    command
}

/// The cells of each row.
fn check(options: &str, text: impl AsRef<[u8]>) -> Vec<Vec<String>> {
    let sandbox = Sandbox::new();
    let said = Process::start(command(options, &sandbox.write("crontab", &text))).exits_with(0);
    let cells = |row: &String| {
        Vec::from_iter(
            row.split("  ")
                .map(|it| it.trim().to_owned())
                .filter(|it| !it.is_empty()),
        )
    };
    Vec::from_iter(said[1..].iter().map(cells))
}

fn names(options: &str, text: &str) -> Vec<String> {
    Vec::from_iter(check(options, text).into_iter().map(|row| row[1].clone()))
}

const YEARLY: &str = "# Yearly\n0 9 1 jan * /bin/report --key secret\nCRON_TZ=Asia/Tokyo\n# beehive: leap -t 1h\n\
                      30 2 29 2 * true\n# beehive: -z europe/berlin\n-0~30 0 1 1 * -n true\n@reboot start\n";

#[test]
fn it_shows_each_name_and_the_runs_that_the_server_will_give() {
    let (rows, database) = (check("", YEARLY), Database::new());
    // Another name for the same line would make a run twice during an upgrade.
    assert_eq!(
        rows[0][..4],
        ["2", "report-c959a9d6", "0 9 1 jan *", "America/New_York"]
    );
    assert_eq!(rows[1][..4], ["5", "leap", "30 2 29 2 *", "Asia/Tokyo"]);
    assert_eq!(rows[2][3], "Europe/Berlin");
    assert_eq!(rows[3][2..], ["@reboot", "at the start, on each host"]);
    for row in &rows[..3] {
        let (schedule, zone) = (&row[2], &row[3]);
        let runs = database.connect().rows(&format!(
            "SELECT to_char(timezone('{zone}', run), 'Dy YYYY-MM-DD HH24:MI')
             FROM beehive_job_times('{schedule}', '{zone}', count => 3) run"
        ));
        assert_eq!(row[4], runs.join(", "));
    }
}

#[test]
fn a_file_saved_on_another_system_gives_the_same() {
    let windows = format!("\u{feff}{}", YEARLY.replace('\n', "\r\n"));
    for variant in [
        Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes)),
        windows.into(),
        YEARLY.replace('\n', "\r").into(),
        YEARLY.trim_end().into(),
        YEARLY
            .replace(' ', "\t")
            .replace("--key\t", "--key ")
            .replace("report\t", "report ")
            .into(),
        [b"# \xe9t\xe9", YEARLY.as_bytes()].concat(),
    ] {
        assert_eq!(check("", variant), check("", YEARLY));
    }
}

#[test]
fn a_name_survives_moving_lines_and_changing_schedules() {
    let before = names("", "0 1 * * * sync a\n0 2 * * * sync b\n");
    let after = names(
        "",
        "@reboot sync a\n0 4 * * * sync b\nA=1\n@hourly sync a \n",
    );
    assert_eq!(after[1..], [&*before[1], &*before[0]]);
    assert_ne!(names("--source shop", "0 1 * * * sync a")[0], before[0]);
}

#[test]
fn an_edit_of_one_twin_neither_renames_another_nor_takes_its_name() {
    let (a, b) = ("DB=a\n@daily sync\n", "DB=b\n@daily sync\n");
    let (early, late) = ("0 1 * * * sync\n", "0 2 * * * sync\n");
    for (edited, other, edits) in [
        (
            a,
            b,
            [
                "DB=c\n@daily sync\n",
                "DB=0\n@daily sync\nDB=c\n@daily sync\n",
            ],
        ),
        (
            early,
            late,
            ["0 3 * * * sync\n", "0 0 * * * sync\n0 3 * * * sync\n"],
        ),
    ] {
        let before = names("", &format!("{other}{edited}"));
        for edit in edits {
            let after = names("", &format!("{other}{edit}"));
            assert_eq!(after[0], before[0]);
            assert!(
                after[1..].iter().all(|it| !before.contains(it)),
                "{after:?}"
            );
        }
        assert_eq!(
            names("", &format!("PATH=/bin\n{edited}{other}")),
            [&*before[1], &*before[0]]
        );
        let pinned = edited.replace("@", &format!("# beehive: {}\n@", before[1]));
        assert_eq!(names("", &format!("{other}{pinned}")), before);
    }
    assert_eq!(
        names("", &format!("{a}{}", b.replace("daily", "hourly"))),
        names("", &format!("{a}{b}"))
    );
    assert_eq!(
        names("", &format!("{early}# beehive: new\n{late}"))[0],
        names("", early)[0]
    );
    let copies = names("", &early.repeat(2));
    assert_eq!(copies[1], format!("{}-2", copies[0]));
}

#[test]
fn each_mistake_is_given_with_its_line_its_field_and_its_cure_and_no_secret() {
    let long = format!("* * * * * {}", "x".repeat(40_000));
    let many = "#\n".repeat(10_001);
    let large = "#".repeat(1 << 20) + "\n";
    for (options, text, words) in [
        ("", "\n61 * * * * x secret", "line 2: "),
        ("", "0 25 * * * x secret", "hour"),
        ("", "0 0 * * /bin/x secret", "the day of week is missing"),
        ("", "0 0 * secret x", "the month is missing"),
        ("", "* * * * * * x secret", "more than five fields"),
        ("", "0 0 12 * * *\tx secret", "more than five fields"),
        ("", "@dayly x secret", "Use @hourly"),
        ("", "@every x secret", "@every 90s"),
        ("", "@daily", "the command is missing"),
        ("", "export PW=secret", "NAME=value"),
        ("", "MAILTO=-oQ/secret", "MAILTO is not a list"),
        ("", "CRON_TZ=UTC+1\n@daily x", "line 2: in CRON_TZ above"),
        (
            "",
            "# beehive: a --timeout 5\n@daily x",
            "line 1: invalid value '5' for '--timeout",
        ),
        ("", "# beehive: --once\n@daily x", "any of --timeout"),
        (
            "",
            "# beehive: a\n#@daily x\n@daily y",
            "line 1: the \"# beehive:\" comment",
        ),
        (
            "",
            "# beehive: a\n@daily x\n# beehive: a\n@daily y",
            "line 4: its name is also that of line 2",
        ),
        ("", "# beehive: -t 1h\n@reboot x", "takes no options"),
        ("", "@daily x\0secret", "UTF-8"),
        ("--system", "@daily secret x", "the user"),
        ("", &long, "32 KiB"),
        ("", &many, "10,000 lines"),
        ("", &large, "1 MiB"),
    ] {
        let sandbox = Sandbox::new();
        let said =
            Process::start(command(options, &sandbox.write("crontab", text))).exits_with(125);
        let said = said.concat();
        assert!(
            said.contains(words) && !said.contains("secret"),
            "{words}: {said}"
        );
    }
}

#[test]
fn a_system_crontab_that_others_could_write_is_refused() {
    let sandbox = Sandbox::new();
    let file = sandbox.write("crontab", "@daily root true\n");
    assert_exit(command("--system", &file), 0, "true-");
    fs::set_permissions(&file, Permissions::from_mode(0o664)).unwrap();
    assert_exit(command("--system", &file), 125, "chmod go-w");
    if Uid::effective().is_root() {
        chown(&file, Some(4001), None).unwrap();
        assert_exit(command("--system", &file), 125, "chown root");
    }
}

#[test]
fn of_a_directory_it_reads_the_files_that_cron_reads_each_with_its_own_variables() {
    let sandbox = Sandbox::new();
    sandbox.write("a", "CRON_TZ=Asia/Tokyo\n@daily true\n");
    sandbox.write("b", "@daily true\n");
    sandbox.write("b.dpkg-old", "broken\n");
    let said = Process::start(command("", sandbox.dir())).exits_with(0);
    assert!(
        said.len() == 3 && said[1].starts_with("a:2") && said[2].contains("New_York"),
        "{said:?}"
    );
}
