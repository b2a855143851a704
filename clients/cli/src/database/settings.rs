//! What libpq is told: the user's settings, and defaults for those that the user has left out.

use std::env;
use std::time::Duration;

use super::error::Error;
use super::libpq;

const URL_HINT: &str = "Give a name, keyword=value pairs, or a URL such as \
    postgresql://user:password@host/name, with any @, / or % in its parts as %40, %2F or %25.";

pub struct Settings {
    dbname: Option<String>,
    has_connect_timeout: bool,
    has_session_attrs: bool,
}

impl Settings {
    /// Refuses settings in which a password may be taken for something else, since libpq and the
    /// server would repeat it in their messages.
    pub fn new(dbname: Option<&str>) -> Result<Self, Error> {
        let dbname = dbname.map(without_driver);
        let given = Vec::from_iter(dbname.clone().map(|dbname| ("dbname", dbname)));
        let unreadable =
            || Error::mistake(format!("cannot read the connection's settings. {URL_HINT}"));
        let found = libpq::resolve(&given).map_err(|message| {
            const OF_SERVICES: [&str; 3] = ["definition of", "service file", "syntax error in"];
            match OF_SERVICES.iter().any(|it| message.starts_with(it)) {
                true => Error::mistake(message),
                false => unreadable(),
            }
        })?;
        let mut shown = (["host", "port", "user", "dbname"].iter()).filter_map(|it| found.get(*it));
        if shown.any(|it| may_have_password(it)) || dbname.as_deref().is_some_and(has_stray_at) {
            return Err(unreadable());
        }
        Ok(Self {
            dbname,
            has_connect_timeout: found.contains_key("connect_timeout"),
            has_session_attrs: env::var_os("PGTARGETSESSIONATTRS").is_some()
                || (found.get("target_session_attrs")).is_some_and(|it| it != "any"),
        })
    }

    /// Unless the user has said which hosts will do, `wants_primary` skips those that take no writes.
    pub fn with(
        &self,
        for_each_host: Duration,
        wants_primary: bool,
    ) -> Vec<(&'static str, String)> {
        let seconds = for_each_host.as_secs().to_string();
        let settings = [
            (!self.has_connect_timeout).then_some(("connect_timeout", seconds)),
            (wants_primary && !self.has_session_attrs)
                .then(|| ("target_session_attrs", "read-write".into())),
            Some(("fallback_application_name", "beehive".into())),
            self.dbname.clone().map(|dbname| ("dbname", dbname)),
            Some(("client_encoding", "UTF8".into())),
        ];
        settings.into_iter().flatten().collect()
    }
}

/// SQLAlchemy's URLs name a driver, as in `postgresql+psycopg://`.
fn without_driver(dbname: &str) -> String {
    match dbname.split_once("://") {
        Some((scheme, rest)) if scheme.starts_with("postgresql+") => format!("postgresql://{rest}"),
        _ => dbname.into(),
    }
}

fn may_have_password(value: &str) -> bool {
    let after_colon = value.split_once(':').unwrap_or_default().1;
    after_colon.starts_with("//")
        || after_colon.contains('@')
        || value.to_lowercase().contains("password=")
}

/// Whether a URL has an `@` beyond the place where libpq takes its user and password to end.
fn has_stray_at(dbname: &str) -> bool {
    let address = (dbname.strip_prefix("postgresql://")).or(dbname.strip_prefix("postgres://"));
    let parts = address.and_then(|it| it.split_once(['@', '/']));
    parts.is_some_and(|(_, rest)| rest.split('?').take(1).any(|it| it.contains('@')))
}
