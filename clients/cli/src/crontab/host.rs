//! What a line takes from its host: users, time zones and the system's variables.

use std::ffi::OsString;
use std::path::Path;
use std::{env, fs};

use beehive_rules::Quoted;
use beehive_rules::jobs::period;
use jiff::tz::TimeZone;
use nix::unistd::{User, geteuid};

use super::syntax::{self, Variables};

#[derive(Clone)]
pub struct Account {
    pub name: String,
    pub home: OsString,
    /// Whether a program has to become this user.
    pub is_assumed: bool,
}

/// In a container, this process's user may have no name.
pub fn own_account() -> Account {
    let (name, home) = match User::from_uid(geteuid()) {
        Ok(Some(user)) => (user.name, user.dir.into()),
        _ => (
            geteuid().to_string(),
            env::var_os("HOME").unwrap_or("/".into()),
        ),
    };
    Account {
        name,
        home,
        is_assumed: false,
    }
}

/// No error repeats the name, which is the start of the command if the column was left out.
pub fn account(name: &str, is_to_run: bool) -> Result<Account, String> {
    let unreadable = |error| format!("cannot look up the user: {error}");
    let user = User::from_name(name).map_err(unreadable)?.ok_or(
        "the user, between the schedule and the command, does not exist on this host. \
         Create it, or leave out --system if the file has no users.",
    )?;
    if is_to_run && !geteuid().is_root() && user.uid != geteuid() {
        return Err(format!(
            "only root can run a line as the user {name}. Start beehive as root."
        ));
    }
    Ok(Account {
        name: user.name,
        home: user.dir.into(),
        is_assumed: geteuid().is_root(),
    })
}

/// A zone by a name that the server takes.
pub fn zone(name: &str) -> Result<TimeZone, String> {
    let known = TimeZone::get(name)
        .ok()
        .filter(|it| it.iana_name().is_some());
    known.filter(|_| period::may_be_iana_zone(name)).ok_or_else(|| {
        let name = Quoted(name);
        format!("the time zone {name} is not known. Give the IANA name of a city, such as Europe/Berlin.")
    })
}

pub fn own_zone() -> Result<TimeZone, String> {
    let system = TimeZone::try_system().ok();
    let name = match system.as_ref().and_then(TimeZone::iana_name) {
        Some(name) => name.trim_start_matches("posix/").to_owned(),
        None if env::var_os("TZ").is_some() => {
            let is_utc = system.is_some_and(|it| it.to_fixed_offset().is_ok_and(|it| it.is_zero()));
            if is_utc { "UTC" } else { "" }.into()
        }
        None if !Path::new("/etc/localtime").exists() => "UTC".into(),
        // /etc/localtime is a copy, which does not say of what.
        None => fs::read_to_string("/etc/timezone").unwrap_or_default(),
    };
    // Hosts that spell one zone in two ways would replace each other's schedules.
    zone(&name.trim().replace("Etc/UTC", "UTC")).map_err(|_| {
        "this host's time zone has no IANA name. Put a line such as CRON_TZ=Europe/Berlin above.".into()
    })
}

/// The variables that cron gets from PAM.
pub fn variables() -> Variables {
    let files =
        ["/etc/environment", "/etc/default/locale"].map(|it| fs::read(it).unwrap_or_default());
    let lines = files.iter().flat_map(|it| it.split(|byte| *byte == b'\n'));
    let lines = lines
        .map(<[u8]>::trim_ascii)
        .filter(|it| !it.starts_with(b"#"));
    let settings =
        lines.filter_map(|it| syntax::setting(it.strip_prefix(b"export ").unwrap_or(it)));
    settings.collect()
}
