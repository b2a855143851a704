//! Debian's cron and `beehive crontab` on the same file. Each runs in private namespaces, with an /etc,
//! a /run, a spool and a sendmail of its own. Only root can set those up.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{SystemTime, UNIX_EPOCH};

use beehive_tests::{
    Database, FakeClock, Process, Sandbox, Server, beehive_program, eventually, find_program,
    output_of,
};
use nix::unistd::Uid;

use crate::wait_for_renewal;

/// The sandbox is /mnt there. `see NAME` and sendmail each leave one file in /mnt/seen.
const ENTER: &str = r#"
set -e
mount --bind "$PWD" /mnt && cd /mnt
mkdir -p etc/pam.d etc/security etc/default etc/cron.d sbin home/ann
mkdir -m 777 seen new
cp /etc/ld.so.cache etc/ && cp "$CRON" sbin/cron && install -m 644 crontab etc/cron.d/ops
printf 'root:x:0:0::/mnt:/bin/bash\nann:x:4001:4002::/mnt/home/ann:/bin/false\n' >etc/passwd
printf 'root:x:0:\nann:x:4002:\nops:x:4003:ann\n' >etc/group
printf '%s\n' 'auth required pam_permit.so' 'account required pam_permit.so' 'session required pam_env.so' \
    'session required pam_env.so envfile=/etc/default/locale' >etc/pam.d/cron
: >etc/security/pam_env.conf
echo 'SITE="north wing"' >etc/environment && echo LANG=C.UTF-8 >etc/default/locale
cat >see <<'END'
#!/bin/sh
{
    id && pwd && printf '[%s]' "$@" && echo && ulimit -n
    env | grep -Ev '^(BEEHIVE_|USER=|_=|SHLVL=)' | sort
    echo input: && cat
} >"/mnt/new/$1" && mv "/mnt/new/$1" /mnt/seen/
END
cat >sbin/sendmail <<'END'
#!/bin/sh
{ id && echo "$@" && grep -v '^X-Cron-Env'; } >/mnt/new/$$
mv /mnt/new/$$ "/mnt/seen/mail $(tail -n 1 /mnt/new/$$)"
END
chmod 755 see sbin/sendmail
mount -t tmpfs none /run && mount -t tmpfs none /var/spool && mkdir -p /var/spool/cron/crontabs
mount --bind sbin /usr/sbin && mount --bind etc /etc
ulimit -Sn 500
PATH=/usr/bin:/bin "$@"
"#;

const CRONTAB: &str = r#"
# A comment, and one that is indented.
   # * * * * * root /mnt/see commented
MAILTO=""
* * * * * root /mnt/see plain a  'b  c' # no comment
	*	*  * *	*	ann	/mnt/see user ~ $HOME
@reboot ann /mnt/see reboot%input
* * * * * ann /mnt/see percent 'a\%b' 'c\\d' 'e\f' 'g\\\%h'%one%%two \% \x \\ \\% three
* * * * * ann /mnt/see ended 'a'\\%one%
* * * * * ann /mnt/see empty%
A = spaces  inside
B="  quoted"
C='single "and" double'
D=$A ~ # not expanded
E=""
 F=a=b
G=one
G=two
'H'=quoted name
I=a "b" c
* 0-23 1-31 jan-dec sun-sat ann /mnt/see variables
SHELL=/bin/bash
HOME=/mnt/home
PATH=/mnt:/usr/bin:/bin
*/1 * * * * ann see shell $0 {1..2}
MAILTO=ops@example.com,ann
* * * * * ann echo out; echo error >&2; echo first
* * * * * ann see silent
MAILFROM=cron@example.com
CONTENT_TYPE="text/html; charset=utf-8"
* * * * * root cat; exit 3%failed
"#;
const FILES_SEEN: usize = 11;

fn inside(sandbox: &Sandbox, mut unshare: Command) -> Command {
    unshare.args(["--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]);
    unshare
        .args(["sh", "-c", ENTER, "sh"])
        .current_dir(sandbox.dir());
    unshare.env("CRON", find_program("cron").expect("cron is installed"));
    unshare
        .env("PGPASSWORD", "the daemon's own")
        .env("LANG", "C.UTF-8");
    unshare
}

/// Starts cron two seconds before a minute of its clock begins.
fn cron(sandbox: &Sandbox, clock: &FakeClock) -> Process {
    let mut command = inside(sandbox, Command::new("unshare"));
    command.arg("env");
    for (name, value) in clock.environment() {
        command.arg(format!("{}={}", name.display(), value.display()));
    }
    command.args(["sh", "-c", "echo ready; read -r _; exec /usr/sbin/cron -f"]);
    let mut cron = Process::start(command);
    cron.expect("ready");
    step_to(clock, 58);
    cron.send("");
    cron
}

/// Steps forward to that second of a minute, and returns that minute's start.
fn step_to(clock: &FakeClock, second: i64) -> i64 {
    let real = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    let now = real.as_secs().cast_signed() + clock.offset_seconds();
    let step = (second - now).rem_euclid(60);
    clock.step(step);
    now + step - second
}

fn beehive(sandbox: &Sandbox, database: &Database) -> Process {
    let mut command = inside(sandbox, database.command("unshare"));
    command
        .arg(beehive_program())
        .args(["crontab", "--system", "/etc/cron.d"]);
    Process::start(command)
}

fn seen(sandbox: &Sandbox, count: usize, daemon: &mut Process) -> BTreeMap<String, String> {
    let files = || {
        Vec::from_iter(
            fs::read_dir(sandbox.dir().join("seen"))
                .into_iter()
                .flatten()
                .flatten(),
        )
    };
    eventually("every line has run", || {
        if daemon.is_silent_for_good() {
            daemon.expect("its lines");
        }
        files().len() >= count
    });
    let read = |path: &Path| fs::read_to_string(path).unwrap();
    BTreeMap::from_iter(
        files()
            .iter()
            .map(|it| (it.file_name().into_string().unwrap(), read(&it.path()))),
    )
}

fn sandboxes(crontab: &str) -> Option<[Sandbox; 2]> {
    if !Uid::effective().is_root() {
        eprintln!("skipped: only root can run cron");
        return None;
    }
    let sandboxes = [Sandbox::new(), Sandbox::new()];
    for sandbox in &sandboxes {
        sandbox.write("crontab", crontab);
    }
    Some(sandboxes)
}

#[test]
fn programs_and_sendmail_see_what_they_see_under_cron() {
    let Some([theirs, ours]) = sandboxes(CRONTAB) else {
        return;
    };
    let (database, clock) = (Database::new(), FakeClock::new());
    let (mut cron, mut beehive) = (cron(&theirs, &clock), beehive(&ours, &database));
    let expected = seen(&theirs, FILES_SEEN, &mut cron);
    assert!(expected["user"].contains("groups=4002(ann),4003(ops)"));
    let found = seen(&ours, FILES_SEEN, &mut beehive);
    let differing = Vec::from_iter(
        found
            .iter()
            .zip(&expected)
            .filter(|(ours, theirs)| ours != theirs),
    );
    assert!(
        differing.is_empty() && found.len() == expected.len(),
        "{differing:#?}"
    );
}

/// The steps of "Coming from other systems".
#[test]
fn a_start_in_the_minute_after_cron_was_stopped_loses_and_repeats_no_run() {
    let lines = (0..60).map(|minute| format!("{minute} * * * * root /mnt/see {minute}\n"));
    let Some([theirs, ours]) = sandboxes(&String::from_iter(lines)) else {
        return;
    };
    let clock = FakeClock::new();
    let server = Server::builder().set("fsync", "off").clock(&clock).start();
    let database = server.create_database("app");
    let mut cron = cron(&theirs, &clock);
    let before = Vec::from_iter(seen(&theirs, 1, &mut cron).into_keys());
    drop(cron);
    step_to(&clock, 59);
    let minute = step_to(&clock, 1) / 60;
    let mut beehive = beehive(&ours, &database);
    database.connect().wait_until(
        "SELECT count(*) = 60 AND bool_and(state = 'idle') AND count(last_run_at) > 0 FROM beehive_schedules",
    );
    let after = Vec::from_iter(seen(&ours, 1, &mut beehive).into_keys());
    assert_eq!(
        [before, after],
        [minute - 1, minute].map(|it| [(it % 60).to_string()])
    );
}

#[test]
fn a_line_loses_a_group_as_soon_as_its_user_does() {
    let Some([sandbox, _]) = sandboxes("# beehive: who\n0 0 29 2 * ann id -G\n") else {
        return;
    };
    let database = Database::new();
    let (mut beehive, mut admin) = (beehive(&sandbox, &database), database.connect());
    admin.wait_until("SELECT count(*) = 1 FROM beehive_schedules");
    for groups in ["4002 4003", "4002"] {
        admin.run("SELECT beehive_job_trigger('who')");
        assert_eq!(beehive.expect("who:"), groups);
        sandbox.write("etc/group", "");
    }
}

#[test]
fn an_edit_is_taken_up_once_its_user_exists_even_with_no_home() {
    let Some([sandbox, _]) = sandboxes("@reboot root echo up\n") else {
        return;
    };
    let database = Database::new();
    let mut beehive = beehive(&sandbox, &database);
    beehive.mentions(": up");
    sandbox.write("etc/cron.d/ops", "# beehive: new\n* * * * * bob pwd\n");
    beehive.mentions("going on with the last good version");
    sandbox.write("etc/passwd", "bob:x:4004:4004::/nonexistent:/bin/false\n");
    assert_eq!(beehive.expect("new:"), "/");
}

#[test]
fn a_reload_that_hangs_holds_up_no_renewal() {
    let line = "# beehive: long\n* * * * * ann echo $BEEHIVE_TOKEN; sleep 1000\n";
    let Some([sandbox, _]) = sandboxes(line) else {
        return;
    };
    let database = Database::new();
    let mut beehive = beehive(&sandbox, &database);
    let token = beehive.expect("long:").parse().unwrap();
    let pipe = sandbox.dir().join("etc/environment");
    fs::remove_file(&pipe).unwrap();
    output_of(Command::new("mkfifo").arg(&pipe));
    sandbox.write("etc/cron.d/more", "");
    // This returns once the reload has opened the other end.
    let _silent = fs::File::create(&pipe).unwrap();
    wait_for_renewal(&mut database.connect(), token);
}
