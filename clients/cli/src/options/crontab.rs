//! The options of `beehive crontab`, and those that a comment gives to one of its lines.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser as NonEmpty;
use clap::error::{ContextKind, ErrorKind};
use clap::{Args, CommandFactory, FromArgMatches, Parser};

use super::durations::{duration, lease};
use super::policy::Policy;
use crate::lease::Lease;

#[derive(Args, Clone)]
pub struct Crontab {
    /// Print each line's name and next runs, and exit. This needs no server
    #[arg(long)]
    pub check: bool,
    /// Read a user after each schedule, as in /etc/crontab, and run the line as that user
    #[arg(long)]
    pub system: bool,
    /// Keep this crontab's jobs apart from those of others that have its file name or its commands
    #[arg(long, value_name = "NAME", value_parser = NonEmpty::new())]
    pub source: Option<String>,
    /// After SIGTERM, let a running line go on for this long before it gets the signal
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = duration)]
    pub drain: Duration,
    /// How long a run's lock outlasts a host that has died
    #[arg(short, long, value_name = "DURATION", default_value = "30s", value_parser = lease)]
    pub lease: Lease,
    /// A database name, URL or connection string, which may name several hosts
    #[arg(short, long)]
    pub dbname: Option<String>,
    /// The crontab, or a directory of them such as /etc/cron.d
    pub file: PathBuf,
}

/// What follows `# beehive:`.
#[derive(Parser, Clone, PartialEq)]
#[command(no_binary_name = true, disable_help_flag = true)]
#[command(mut_arg("max_attempts", |it| it.default_value("1")))]
#[command(mut_arg("time_zone", |it| it.default_value("")))]
pub struct LineOptions {
    #[arg(value_parser = NonEmpty::new())]
    pub name: Option<String>,
    /// Its zone is empty unless one was given.
    #[command(flatten)]
    pub policy: Policy,
    #[arg(short, long, value_name = "DURATION", value_parser = lease)]
    pub lease: Option<Lease>,
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub drain: Option<Duration>,
}

impl LineOptions {
    pub fn read(words: &[String]) -> Result<Self, String> {
        let matches = Self::command().try_get_matches_from(words);
        matches
            .and_then(|it| Self::from_arg_matches(&it))
            .map_err(|error| {
                let word = error.get(ContextKind::InvalidArg);
                if let Some(word) = word.filter(|_| error.kind() == ErrorKind::UnknownArgument) {
                    let command = Self::command();
                    let known =
                        Vec::from_iter(command.get_arguments().filter_map(|it| it.get_long()));
                    let known = known.join(", --");
                    return format!(
                        "a line cannot have \"{word}\". Give a name, and any of --{known}."
                    );
                }
                let text = error.to_string();
                let first = text.lines().next().unwrap_or_default();
                first.trim_start_matches("error: ").into()
            })
    }
}
