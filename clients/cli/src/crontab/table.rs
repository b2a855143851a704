//! Making jobs of a crontab's lines.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::{io, path};

use beehive_rules::jobs::{Cron, RUN_SUFFIX_CHARACTERS};
use beehive_rules::limits::{DESCRIPTION_CHARACTERS, NAME_CHARACTERS};
use jiff::tz::TimeZone;
use nix::libc::rlim_t;

use super::host::{self, Account};
use super::syntax::{self, Line, Variables};
use super::{files, names};
use crate::options::Policy;
use crate::options::crontab::Crontab;
use crate::process::isolation::{self, Directory, Isolation};
use crate::process::mail::Mail;
use crate::process::program::{Output, Program};
use crate::process::relay::Relay;
use crate::scheduler::Job;
use crate::visible;

const MOST_MISTAKES_SHOWN: usize = 20;

pub type Table = Vec<Entry>;

pub struct Entry {
    /// The line's number, behind its file's name if there are several.
    pub place: String,
    pub job: Job,
    /// None for `@reboot`.
    pub times: Option<(Cron, TimeZone)>,
}

pub struct Loader {
    options: Crontab,
    pub source: String,
    open_files: rlim_t,
}

/// What is looked up once for all lines.
struct Host {
    accounts: HashMap<Option<String>, Result<Account, String>>,
    zone: Result<TimeZone, String>,
    variables: Variables,
}

impl Loader {
    pub fn new(options: &Crontab) -> io::Result<Self> {
        let path = path::absolute(&options.file)?;
        let file_name = path.file_name().unwrap_or(path.as_os_str());
        Ok(Self {
            options: options.clone(),
            source: (options.source.clone()).unwrap_or(file_name.to_string_lossy().into()),
            open_files: isolation::raise_open_files()?,
        })
    }

    /// An error has a line for each mistake.
    pub fn load(&self) -> Result<Table, Vec<String>> {
        let files = files::read(&self.options).map_err(|it| vec![it])?;
        let (mut lines, mut mistakes) = (Vec::new(), Vec::new());
        for (file, bytes) in &files {
            let (found, wrong) = syntax::read(bytes, self.options.system);
            lines.extend(found.into_iter().map(|line| (file, line)));
            mistakes.extend(wrong.into_iter().map(|(number, it)| (file, number, it)));
        }
        let all = Vec::from_iter(lines.iter().map(|(_, line)| line));
        let names = names::of(&all, self.options.source.as_deref());
        let mut host = Host {
            accounts: HashMap::new(),
            zone: host::own_zone(),
            variables: host::variables(),
        };
        let (mut table, mut places) = (Table::new(), HashMap::new());
        for ((file, line), name) in lines.iter().zip(&names) {
            let place = match file.file_name().filter(|_| **file != self.options.file) {
                Some(file) => format!("{}:{}", visible::text(&file.to_string_lossy()), line.number),
                None => line.number.to_string(),
            };
            let entry = match places.insert(name, place.clone()) {
                Some(other) => Err(format!(
                    "its name is also that of line {other}. Give it another."
                )),
                None => self.entry(line, name, place, &mut host),
            };
            match entry {
                Ok(entry) => table.push(entry),
                Err(problem) => mistakes.push((file, line.number, problem)),
            }
        }
        if mistakes.is_empty() {
            return Ok(table);
        }
        mistakes.sort();
        let shown = (mistakes.iter().take(MOST_MISTAKES_SHOWN))
            .map(|(file, number, problem)| format!("{}, line {number}: {problem}", file.display()));
        let more = mistakes.len().saturating_sub(MOST_MISTAKES_SHOWN);
        let more = (more > 0).then(|| format!("and {more} more"));
        Err(Vec::from_iter(shown.chain(more)))
    }

    fn entry(
        &self,
        line: &Line,
        name: &str,
        place: String,
        host: &mut Host,
    ) -> Result<Entry, String> {
        let longest = NAME_CHARACTERS - RUN_SUFFIX_CHARACTERS;
        if name.chars().count() > longest || visible::text(name) != name {
            return Err(format!(
                "its name is not plain text of at most {longest} characters. Give it another."
            ));
        }
        let schedule = (line.schedule.as_deref()).map(|it| without_chance(it, name));
        let times = match &schedule {
            Some(schedule) => Some((cron(schedule)?, zone(line, host)?)),
            None => None,
        };
        let time_zone = times.as_ref().and_then(|(_, zone)| zone.iana_name());
        let job = Job {
            name: name.into(),
            schedule: schedule.unwrap_or("@reboot".into()),
            policy: Policy {
                time_zone: time_zone.unwrap_or_default().into(),
                ..line.options.policy.clone()
            },
            lease: line.options.lease.unwrap_or(self.options.lease),
            source: Some(self.source.clone()),
            due_at: None,
            program: self.program(line, name, host)?,
        };
        Ok(Entry { place, job, times })
    }

    fn program(&self, line: &Line, name: &str, host: &mut Host) -> Result<Program, String> {
        let account =
            (host.accounts.entry(line.user.clone())).or_insert_with(|| match &line.user {
                Some(user) => host::account(user, !self.options.check),
                None => Ok(host::own_account()),
            });
        let account = account.clone()?;
        let mut variables = host.variables.clone();
        variables.extend([
            ("SHELL".into(), "/bin/sh".into()),
            ("PATH".into(), "/usr/bin:/bin".into()),
            ("HOME".into(), account.home),
            ("USER".into(), account.name.clone().into()),
        ]);
        variables.extend(Variables::clone(&line.variables));
        variables.insert("LOGNAME".into(), account.name.clone().into());
        let isolation = Isolation {
            user: account.is_assumed.then_some(account.name),
            variables: Vec::from_iter(variables),
            directory: match line.variables.contains_key(OsStr::new("HOME")) {
                true => Directory::Home,
                false => Directory::HomeOrRoot,
            },
            input: line.input.clone(),
            open_files: self.open_files,
        };
        let command = OsString::from(OsStr::from_bytes(&line.command));
        let is_mailed = (isolation.variable("MAILTO")).is_some_and(|it| !it.is_empty());
        let relay = Relay {
            job: name.into(),
            mail: is_mailed.then(|| Mail {
                isolation: isolation.clone(),
                command: command.clone(),
                is_only_for_failure: line.mails_only_failure,
            }),
        };
        let shell = isolation.variable("SHELL").unwrap_or_default().into();
        Ok(Program {
            isolation: Some(isolation),
            drain: line.options.drain.unwrap_or(self.options.drain),
            ..Program::new(&[shell, "-c".into(), command], Output::Relay(relay))
        })
    }
}

fn cron(schedule: &str) -> Result<Cron, String> {
    if schedule.len() > DESCRIPTION_CHARACTERS {
        return Err("the schedule is too long. Use ranges and steps.".into());
    }
    Cron::parse(schedule).map_err(|bad| {
        format!("{}. {}", bad.message, bad.hint.unwrap_or_default())
            .trim_end()
            .into()
    })
}

fn zone(line: &Line, host: &Host) -> Result<TimeZone, String> {
    let above = line.variables.get(OsStr::new("CRON_TZ"));
    match (line.options.policy.time_zone.as_str(), above) {
        ("", Some(name)) if !name.is_empty() => host::zone(&name.to_string_lossy())
            .map_err(|problem| format!("in CRON_TZ above, {problem}")),
        ("", _) => host.zone.clone(),
        (name, _) => host::zone(name),
    }
}

/// cronie picks a value of `6~15` by chance. Here the job's name picks it, so that all hosts agree.
fn without_chance(schedule: &str, job: &str) -> String {
    const RANGES: [(u32, u32); 5] = [(0, 59), (0, 23), (1, 28), (1, 12), (0, 6)];
    let pick = |item: &str, (least, most): (u32, u32)| {
        let (from, to) = item.split_once('~')?;
        let bound = |text: &str, default| match text {
            "" => Some(default),
            _ => text.parse::<u8>().ok().map(u32::from),
        };
        let (from, to) = (bound(from, least)?, bound(to, most)?);
        let chance = names::hash(format!("{job} {most}").as_bytes());
        Some((from + chance % (to.checked_sub(from)? + 1)).to_string())
    };
    let fields = schedule.split(' ').zip(RANGES).map(|(field, range)| {
        let items = field
            .split(',')
            .map(|it| pick(it, range).unwrap_or(it.into()));
        Vec::from_iter(items).join(",")
    });
    Vec::from_iter(fields).join(" ")
}
