//! The clients in `clients/`, behind one interface for the scenarios and the benchmark.
//!
//! A library runs inside a driver program from `tests/clients/drivers`, which takes orders and
//! reports on lines of text; the README there lists them. The command needs no driver: each
//! acquisition is one `beehive run` of a script that prints the same lines.

use std::collections::HashMap;
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use crate::{Build, Database, Process, Signal, output_of, signal};

/// The work of `beehive run`. `$0` is the acquisition's id.
const WORK: &str = r#"trap 'echo "lost $0"; exit' TERM; echo "held $0 $BEEHIVE_TOKEN"; read -r _"#;
/// The work of `beehive cron`. `$1` is the number of attempts that are to fail.
const JOB: &str = r#"echo "ran $0 $BEEHIVE_ATTEMPT"
    [ "$BEEHIVE_ATTEMPT" -gt "$1" ] || { echo "planned failure" >&2; exit 1; }"#;

/// One of the clients.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientKind {
    /// The `beehive` command.
    Command,
    /// Python's `Client`.
    Python,
    /// Python's `AsyncClient`.
    Asyncio,
    /// The Node library.
    Node,
    /// The Java library.
    Java,
    /// The Go library, under the race detector unless the caller is an optimized build.
    Go,
}

impl ClientKind {
    /// The clients that run inside an application.
    pub const LIBRARIES: [Self; 5] = [
        Self::Python,
        Self::Asyncio,
        Self::Node,
        Self::Java,
        Self::Go,
    ];

    /// Every client.
    pub fn all() -> impl Iterator<Item = Self> {
        [Self::Command].into_iter().chain(Self::LIBRARIES)
    }

    /// Its name in lower case.
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// Starts a library's driver, and waits until it takes orders.
    pub fn driver(self, database: &Database) -> Process {
        static RUN: LazyLock<PathBuf> = LazyLock::new(|| {
            let run = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/clients/drivers/run");
            output_of(Command::new(&run).arg("prepare"));
            run
        });
        self.start_driver(database.command(&*RUN), database)
    }

    fn start_driver(self, mut command: Command, database: &Database) -> Process {
        let (port, name) = (database.port(), database.name());
        let url = format!("jdbc:postgresql://127.0.0.1:{port}/{name}");
        command.arg(self.name());
        command.args((self == Self::Go && !cfg!(debug_assertions)).then_some("optimized"));
        command.env("JDBC_URL", url + "?user=postgres&prepareThreshold=0");
        let mut driver = Process::start(command);
        driver.expect("ready");
        driver
    }
}

/// The `beehive` command, built with the same profile as the caller.
pub fn beehive_program() -> &'static Path {
    static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["build", "--quiet", "--package", "beehive-cli"]);
        cargo.args((!cfg!(debug_assertions)).then_some("--release"));
        output_of(cargo.current_dir(env!("CARGO_MANIFEST_DIR")));
        let caller = env::current_exe().expect("this program's path");
        let mut directories = caller.ancestors().skip(1);
        let profile = directories.find(|directory| !directory.ends_with("deps"));
        profile.expect("a directory").join("beehive")
    });
    &PROGRAM
}

/// What an acquisition asks for.
#[derive(Clone, Copy)]
pub struct Ask<'a> {
    /// The lock.
    pub name: &'a str,
    /// `exclusive`, `shared`, `permits=N` or `path`.
    pub mode: &'a str,
    /// The lease.
    pub lease: Duration,
    /// None is for ever.
    pub wait: Option<Duration>,
}

/// What has become of an acquisition. All but the first two end it.
#[derive(Debug)]
pub enum News {
    /// The work has begun, with this token.
    Held(i64),
    /// The work has been told to stop.
    ToldToStop,
    /// The client gave up without the lock.
    Refused,
    /// The work has ended, and the client reports no loss.
    Left,
    /// The work has ended, and the client reports a loss or cannot rule one out.
    Lost,
    /// The client gave this error.
    Failed(String),
}

/// One application that uses a client. Its acquisitions are told apart by ids of the caller's.
pub struct Client(Inner);

enum Inner {
    Library(Process),
    Command(PathBuf, Database, HashMap<usize, Process>),
}

impl Client {
    /// Starts it.
    pub fn start(kind: ClientKind, database: &Database) -> Self {
        Self(match kind {
            ClientKind::Command => {
                Inner::Command(beehive_program().into(), database.clone(), HashMap::new())
            }
            library => Inner::Library(library.driver(database)),
        })
    }

    /// Starts the client that came with a release.
    pub fn of_release(release: Build, kind: ClientKind, database: &Database) -> Self {
        if kind == ClientKind::Command {
            let program = release.dir().join("beehive");
            return Self(Inner::Command(program, database.clone(), HashMap::new()));
        }
        let run = || {
            let mut run = database.command(
                release
                    .source()
                    .join("pgrx-tests/tests/clients/drivers/run"),
            );
            // The checkout's target directory has the checkout's libraries.
            run.env_remove("CARGO_TARGET_DIR");
            run
        };
        output_of(run().arg("prepare"));
        Self(Inner::Library(kind.start_driver(run(), database)))
    }

    /// Begins an acquisition, whose work goes on until [`Self::leave`] or a loss.
    pub fn lock(&mut self, id: usize, ask: Ask) {
        let (name, mode, lease) = (ask.name, ask.mode, ask.lease.as_millis());
        let wait = ask.wait.map(|wait| wait.as_millis().to_string());
        match &mut self.0 {
            Inner::Library(driver) => {
                let wait = wait.as_deref().unwrap_or("forever");
                driver.send(&format!("lock {id} {name} {mode} {lease} {wait}"));
            }
            Inner::Command(program, database, runs) => {
                let mut command = database.command(program);
                command
                    .args(["run", &format!("--lease={lease}ms")])
                    .args(wait.map(|wait| format!("--wait={wait}ms")))
                    .args((mode != "exclusive").then(|| format!("--{mode}")))
                    .args([name, "--", "sh", "-c", WORK, &id.to_string()]);
                runs.insert(id, Process::start(command));
            }
        }
    }

    /// Begins to serve a job that is due every minute. Each attempt prints `ran ID ATTEMPT`, and the
    /// first `failures` of a run fail with "planned failure".
    pub fn serve_job(&mut self, id: usize, job: &str, failures: u32) {
        const SCHEDULE: &str = "* * * * *";
        match &mut self.0 {
            Inner::Library(driver) => {
                driver.send(&format!("job {id} {job} 30000 {failures} {SCHEDULE}"));
            }
            Inner::Command(program, database, runs) => {
                let mut command = database.command(program);
                command.args([
                    "cron",
                    "--backoff=200ms",
                    job,
                    SCHEDULE,
                    "--",
                    "sh",
                    "-c",
                    JOB,
                ]);
                command.args([id.to_string(), failures.to_string()]);
                runs.insert(id, Process::start(command));
            }
        }
    }

    /// Stops serving a job, and waits until the client has.
    #[track_caller]
    pub fn stop_serving(&mut self, id: usize) {
        match self.0 {
            Inner::Library(_) => self.finish_work(id),
            Inner::Command(..) => self.signal(id, Signal::SIGTERM),
        }
        self.left(id);
    }

    /// Waits until the work has begun, and returns its token.
    #[track_caller]
    pub fn held(&mut self, id: usize) -> i64 {
        let token = self.process(id).expect(&format!("held {id}"));
        token.parse().expect("a token")
    }

    /// Whether the work has begun, and [`Self::held`] has not yet said so.
    pub fn has_begun(&mut self, id: usize) -> bool {
        self.process(id).has_said(&format!("held {id}"))
    }

    /// The next thing that the client has said of an acquisition, without waiting for any.
    pub fn news(&mut self, id: usize) -> Option<News> {
        let process = self.process(id);
        let has_ended = process.is_silent_for_good();
        let id_word = id.to_string();
        let news = process.claim(|line| {
            let mut words = line.splitn(3, ' ');
            let verb = words.next().filter(|_| words.next() == Some(&id_word))?;
            Some(match (verb, words.next().unwrap_or_default()) {
                ("held", token) => News::Held(token.parse().expect("a token")),
                ("lost", _) => News::ToldToStop,
                ("refused", _) => News::Refused,
                ("left", "ok") => News::Left,
                ("left", _) => News::Lost,
                ("error", text) => News::Failed(text.to_owned()),
                _ => return None,
            })
        });
        if news.is_some() || !has_ended {
            return news;
        }
        let Inner::Command(.., runs) = &mut self.0 else {
            return Some(News::Failed("the driver has ended".to_owned()));
        };
        let (status, transcript) = runs.remove(&id).expect("an acquisition").end();
        Some(match status.code() {
            // The command passes on its program's 0, and only says if the release found no hold or failed.
            Some(0) if transcript.len() == 1 => News::Left,
            Some(0 | 69) => News::Lost,
            Some(75) => News::Refused,
            _ => News::Failed(format!("{status}: {}", transcript.join(" "))),
        })
    }

    /// Waits until the client has given up without the lock.
    #[track_caller]
    pub fn refused(&mut self, id: usize) {
        self.ends(id, &format!("refused {id}"), 75);
    }

    /// Waits until the work has been told to stop.
    #[track_caller]
    pub fn told_to_stop(&mut self, id: usize) {
        self.process(id).expect(&format!("lost {id}"));
    }

    /// Waits until the acquisition has ended by reporting its loss.
    #[track_caller]
    pub fn reports_loss(&mut self, id: usize) {
        self.ends(id, &format!("left {id} lost"), 69);
    }

    /// Lets the work end, without waiting for the release.
    pub fn finish_work(&mut self, id: usize) {
        self.process(id).offer(&format!("leave {id}"));
    }

    /// Waits until the acquisition has ended with no loss.
    #[track_caller]
    pub fn left(&mut self, id: usize) {
        self.ends(id, &format!("left {id} ok"), 0);
    }

    /// [`Self::finish_work`], then [`Self::left`].
    #[track_caller]
    pub fn leave(&mut self, id: usize) {
        self.finish_work(id);
        self.left(id);
    }

    /// Cancels a wait as the client's users would, and waits until the acquisition has ended.
    #[track_caller]
    pub fn cancel(&mut self, id: usize) {
        match &mut self.0 {
            Inner::Library(driver) => driver.send(&format!("cancel {id}")),
            Inner::Command(..) => self.signal(id, Signal::SIGTERM),
        }
        self.ends(id, &format!("cancelled {id}"), 143);
    }

    /// Signals the process that makes this acquisition's calls.
    pub fn signal(&mut self, id: usize, how: Signal) {
        assert!(signal(self.process(id).pid(), how));
    }

    /// The process that makes this acquisition's calls.
    pub fn process(&mut self, id: usize) -> &mut Process {
        match &mut self.0 {
            Inner::Library(driver) => driver,
            Inner::Command(.., runs) => runs.get_mut(&id).expect("an acquisition"),
        }
    }

    #[track_caller]
    fn ends(&mut self, id: usize, drivers_line: &str, exit_code: i32) {
        match &mut self.0 {
            Inner::Library(driver) => drop(driver.expect(drivers_line)),
            Inner::Command(.., runs) => {
                (runs.remove(&id).expect("an acquisition")).exits_with(exit_code);
            }
        }
    }
}
