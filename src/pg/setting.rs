//! beehive's own settings.
//!
//! Around an update one backend may load two versions of the library, and the server lets a
//! setting be defined only once. So a setting is read through the server's record of it, whichever
//! version made that.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicI64, AtomicPtr};

use beehive_rules::Micros;
use beehive_rules::limits::{Checked, Interval};
use pgrx::pg_sys::{self, GucSource, config_generic, config_type};

use super::report::boundary;
use super::{server_setting, text};

#[derive(Clone, Copy)]
pub enum Kind {
    Switch {
        default: bool,
    },
    /// A whole number from zero.
    Count {
        default: i32,
    },
    Text,
    /// Written as an interval, since the server's own durations end at 24 days.
    Duration {
        default: &'static CStr,
    },
    /// A duration that may not be zero.
    PositiveDuration {
        default: &'static CStr,
    },
    /// A duration, or by default [`AUTO`]. Only one setting can be of this kind: see [`show_auto`].
    DurationOrAuto,
}

const AUTO: &CStr = c"auto";
/// What the server holds in place of [`AUTO`], and as long. A library from before that value may
/// read the setting too, and takes this for its own default of zero.
const HELD_AUTO: &CStr = c"@ 0 ";

#[derive(Clone, Copy)]
pub enum SetBy {
    Anyone,
    Superuser,
    Configuration,
}

/// Where a connection's starting value of a setting comes from.
#[derive(Clone, Copy)]
pub enum Source {
    Server,
    DatabaseOrRole,
    Connection,
}

pub struct Setting {
    pub name: &'static CStr,
    description: &'static CStr,
    kind: Kind,
    set_by: SetBy,
    record: AtomicPtr<config_generic>,
    /// The time of a reload, and the [`Self::duration_of_server`] since then.
    of_server: [AtomicI64; 2],
}

thread_local! {
    /// The settings whose starting values the server dropped when they were defined.
    static DROPPED: RefCell<Vec<(&'static Setting, Source)>> = const { RefCell::new(Vec::new()) };
}

impl Setting {
    pub const fn new(
        name: &'static CStr,
        kind: Kind,
        set_by: SetBy,
        description: &'static CStr,
    ) -> Self {
        let record = AtomicPtr::new(null_mut());
        Self {
            name,
            description,
            kind,
            set_by,
            record,
            of_server: [const { AtomicI64::new(0) }; 2],
        }
    }

    /// Where the value comes from that the connection was to start with.
    fn given_by(&self) -> GucSource::Type {
        self.found()
            .map_or(GucSource::PGC_S_DEFAULT, |it| it.reset_source)
    }

    /// A copy of the server's record of the setting, or of its placeholder.
    fn found(&self) -> Option<config_generic> {
        // SAFETY: the record is null or the server's.
        unsafe { find(self.name).as_ref() }.copied()
    }

    fn is_defined(&self) -> bool {
        (self.found()).is_some_and(|it| it.flags & pg_sys::GUC_CUSTOM_PLACEHOLDER as c_int == 0)
    }

    /// Defines the setting, unless another version of the library has done so. A version that came
    /// first and lacks the setting has made the server forget its value, so the files are read again.
    fn define(&self, follows_another_version: bool) {
        if !self.is_defined() {
            let is_forgotten = follows_another_version && self.found().is_none();
            self.register();
            if is_forgotten {
                server_setting::set_from_files(self.name);
            }
        }
        self.record.store(find(self.name), Relaxed);
    }

    fn register(&self) {
        let name = self.name.as_ptr();
        let about = self.description.as_ptr();
        let context = match self.set_by {
            SetBy::Anyone => pg_sys::GucContext::PGC_USERSET,
            SetBy::Superuser => pg_sys::GucContext::PGC_SUSET,
            SetBy::Configuration => pg_sys::GucContext::PGC_SIGHUP,
        };
        // SAFETY: the strings are static, the variable is never freed, and the hook has the type
        // that the server expects.
        unsafe {
            let (default, check): (_, pg_sys::GucStringCheckHook) = match self.kind {
                Kind::Switch { default } => {
                    let variable = Box::leak(Box::new(AtomicBool::new(default))).as_ptr();
                    return pg_sys::DefineCustomBoolVariable(
                        name,
                        about,
                        null(),
                        variable,
                        default,
                        context,
                        0,
                        None,
                        None,
                        None,
                    );
                }
                Kind::Count { default } => {
                    let variable = Box::leak(Box::new(AtomicI32::new(default))).as_ptr();
                    return pg_sys::DefineCustomIntVariable(
                        name,
                        about,
                        null(),
                        variable,
                        default,
                        0,
                        c_int::MAX,
                        context,
                        0,
                        None,
                        None,
                        None,
                    );
                }
                Kind::Text => (c"", None),
                Kind::Duration { default } => (default, Some(check::<true, false>)),
                Kind::PositiveDuration { default } => (default, Some(check::<false, false>)),
                Kind::DurationOrAuto => (AUTO, Some(check::<true, true>)),
            };
            let (variable, show): (&AtomicPtr<_>, pg_sys::GucShowHook) = match self.kind {
                Kind::DurationOrAuto => (&MAYBE_AUTO, Some(show_auto)),
                _ => (Box::leak(Box::default()), None),
            };
            pg_sys::DefineCustomStringVariable(
                name,
                about,
                null(),
                variable.as_ptr(),
                default.as_ptr(),
                context,
                0,
                check,
                None,
                show,
            );
        }
    }

    /// A copy of the part of the server's record that all types of settings have.
    #[inline]
    fn generic(&self) -> config_generic {
        // SAFETY: the server never frees the record of a setting that has been defined.
        *unsafe { self.record.load(Relaxed).as_ref() }.expect("the setting has been defined")
    }

    /// The server's record, which must be of this type.
    fn record<T>(&self, kind: config_type::Type) -> *const T {
        assert!(self.generic().vartype == kind);
        self.record.load(Relaxed).cast()
    }

    pub fn is_on(&self) -> bool {
        // SAFETY: the record has been checked to be a boolean's.
        unsafe { *(*self.record::<pg_sys::config_bool>(config_type::PGC_BOOL)).variable }
    }

    pub fn count(&self) -> i64 {
        // SAFETY: the record has been checked to be an integer's.
        unsafe { *(*self.record::<pg_sys::config_int>(config_type::PGC_INT)).variable }.into()
    }

    /// `read` must not call the server, which might change the value.
    fn with_text<T>(&self, read: impl FnOnce(&CStr) -> T) -> T {
        // SAFETY: the record has been checked to be a string's, whose value is null or a C string.
        unsafe {
            let value = *(*self.record::<pg_sys::config_string>(config_type::PGC_STRING)).variable;
            read(text::borrow_c(value))
        }
    }

    /// The text, or none if it has more than this many bytes.
    pub fn text(&self, most_bytes: usize) -> Option<String> {
        let copy = self.with_text(|it| (it.count_bytes() <= most_bytes).then(|| it.to_owned()));
        copy.map(|copy| text::decode(copy.as_bytes()).into_owned())
    }

    /// The value of a setting that only the configuration sets. If an earlier version of the library
    /// has defined it, its default is that version's, and counts as `auto` all the same.
    pub fn duration_unless_auto(&self) -> Option<Micros> {
        let is_set = self.generic().reset_source != GucSource::PGC_S_DEFAULT
            && self.with_text(|text| text != HELD_AUTO);
        is_set.then(|| self.duration())
    }

    /// The value in the server's configuration, whatever a role, a database or a connection has set.
    /// Where one of those has hidden it, the files are read, once for each reload.
    pub fn duration_of_server(&self) -> Micros {
        // SAFETY: a plain variable, and a string's record, whose values are C strings.
        unsafe {
            let known = &self.of_server;
            if known[0].load(Relaxed) != pg_sys::PgReloadTime {
                let record = &*self.record::<pg_sys::config_string>(config_type::PGC_STRING);
                let configured = match self.generic().reset_source {
                    ..=GucSource::PGC_S_ARGV => Some(CStr::from_ptr(record.reset_val).to_owned()),
                    _ => server_setting::in_files(self.name),
                };
                let interval = configured.and_then(|text| parse_interval(&text));
                let interval = interval.filter(|interval| checked(*interval, false).is_ok());
                let interval = interval.or_else(|| parse_interval(CStr::from_ptr(record.boot_val)));
                known[1].store(interval.map_or(0, Interval::length), Relaxed);
                known[0].store(pg_sys::PgReloadTime, Relaxed);
            }
            known[1].load(Relaxed)
        }
    }

    /// [`check`] leaves the parsed value with the record, as the hook of an earlier version does not.
    pub fn duration(&self) -> Micros {
        // SAFETY: what the server keeps with the current value is null or from that hook.
        let parsed = unsafe { self.generic().extra.cast::<Micros>().as_ref() };
        parsed.copied().unwrap_or_else(|| {
            let interval = parse_interval(&self.with_text(CStr::to_owned));
            interval
                .expect("the setting's hook has checked it")
                .length()
        })
    }
}

/// Defines the settings.
///
/// Until now the server has kept whatever was given for a setting as text, the latest in place of
/// the others. If it refuses that value, the setting falls to its default and not to what the
/// configuration says: see [`dropped`].
pub fn define_all(settings: &[&'static Setting]) {
    let follows_another_version = settings.iter().any(|setting| setting.is_defined());
    for &setting in settings {
        let given = setting.given_by();
        setting.define(follows_another_version);
        if setting.given_by() < given {
            let source = match given {
                ..=GucSource::PGC_S_ARGV => Source::Server,
                GucSource::PGC_S_CLIENT.. => Source::Connection,
                _ => Source::DatabaseOrRole,
            };
            DROPPED.with_borrow_mut(|dropped| dropped.push((setting, source)));
        }
    }
}

/// A setting that has only its default, though this connection was to start with another value,
/// and where that value came from. A reload of the configuration may give it a value again.
pub fn dropped() -> Option<(&'static Setting, Source)> {
    let has_default =
        |(setting, _): &(&Setting, _)| setting.generic().reset_source == GucSource::PGC_S_DEFAULT;
    DROPPED.with_borrow(|dropped| dropped.iter().copied().find(has_default))
}

/// The server's record of a setting or of a placeholder for one, or null.
fn find(name: &CStr) -> *mut config_generic {
    // SAFETY: it takes a C string.
    #[cfg(not(feature = "pg15"))]
    return unsafe { pg_sys::find_option(name.as_ptr(), false, true, pg_sys::DEBUG5 as c_int) };
    // SAFETY: the server has this many records, each with a C string as its name.
    #[cfg(feature = "pg15")]
    unsafe {
        let count = pg_sys::GetNumConfigOptions() as usize;
        let mut records = std::slice::from_raw_parts(pg_sys::get_guc_variables(), count).iter();
        let is_it = |record: &&*mut config_generic| {
            (CStr::from_ptr((***record).name).to_bytes()).eq_ignore_ascii_case(name.to_bytes())
        };
        records.find(is_it).copied().unwrap_or(null_mut())
    }
}

/// The value of the setting that may be [`AUTO`]. The server does not tell a hook which setting it is for.
static MAYBE_AUTO: AtomicPtr<c_char> = AtomicPtr::new(null_mut());

unsafe extern "C-unwind" fn show_auto() -> *const c_char {
    // SAFETY: the server keeps null or a C string there, and copies what this returns.
    let value = unsafe { text::borrow_c(MAYBE_AUTO.load(Relaxed)) };
    if value == HELD_AUTO { AUTO } else { value }.as_ptr()
}

fn checked(interval: Interval, may_be_zero: bool) -> Checked<Micros> {
    match may_be_zero {
        true => interval.not_negative("duration"),
        false => interval.positive("duration"),
    }
}

/// The duration, in memory that the server frees with the setting's value. Null if there is none.
fn to_extra(duration: Micros) -> *mut Micros {
    // SAFETY: each returns null or room for the value, from where this version's server expects it.
    unsafe {
        #[cfg(feature = "pg15")]
        let place = libc::malloc(size_of::<Micros>()).cast::<Micros>();
        #[cfg(not(feature = "pg15"))]
        let place = pg_sys::guc_malloc(pg_sys::LOG as c_int, size_of::<Micros>()).cast::<Micros>();
        if !place.is_null() {
            place.write(duration);
        }
        place
    }
}

unsafe extern "C-unwind" fn check<const MAY_BE_ZERO: bool, const MAY_BE_AUTO: bool>(
    value: *mut *mut c_char,
    extra: *mut *mut c_void,
    _: GucSource::Type,
) -> bool {
    // SAFETY: this is the entry point, and the server passes null or a C string that a hook may change.
    unsafe {
        boundary(|| {
            let text = text::borrow_c(*value);
            let interval = parse_interval(text);
            let problem = match interval.map(|interval| checked(interval, MAY_BE_ZERO)) {
                Some(Ok(duration)) => {
                    *extra = to_extra(duration).cast();
                    return Ok(true);
                }
                None if MAY_BE_AUTO && text.to_bytes().eq_ignore_ascii_case(AUTO.to_bytes()) => {
                    (*value).copy_from(HELD_AUTO.as_ptr(), AUTO.count_bytes());
                    return Ok(true);
                }
                Some(Err(bad)) => format!("The {}.", bad.message),
                None => "Write an interval, such as '30 s', '5 min' or '2 days'.".to_owned(),
            };
            pg_sys::GUC_check_errdetail_string = text::palloc_c(&problem);
            Ok(false)
        })
    }
}

/// As `interval_in`, which would raise an error where a setting's hook must not.
fn parse_interval(text: &CStr) -> Option<Interval> {
    let text = text.as_ptr();
    const FIELDS: usize = pg_sys::MAXDATEFIELDS as usize;
    let mut work = [0; 256];
    let mut fields = [null_mut(); FIELDS];
    let mut kinds = [0; FIELDS];
    let mut count = 0;
    let mut kind = 0;
    let mut parts = pg_sys::pg_itm_in::default();
    let fields = fields.as_mut_ptr();
    let kinds = kinds.as_mut_ptr();
    // SAFETY: each buffer comes with its size. None of the three writes to `text`.
    let is_parsed = unsafe {
        let buffer = work.as_mut_ptr();
        let size = work.len();
        let range = pg_sys::INTERVAL_FULL_RANGE as c_int;
        let most = FIELDS as c_int;
        (pg_sys::ParseDateTime(text, buffer, size, fields, kinds, most, &raw mut count) == 0
            && pg_sys::DecodeInterval(fields, kinds, count, range, &raw mut kind, &raw mut parts)
                == 0)
            || pg_sys::DecodeISO8601Interval(text.cast_mut(), &raw mut kind, &raw mut parts) == 0
    };
    (is_parsed && kind == pg_sys::DTK_DELTA as c_int).then(|| Interval {
        months: parts
            .tm_year
            .saturating_mul(12)
            .saturating_add(parts.tm_mon),
        days: parts.tm_mday,
        micros: parts.tm_usec,
    })
}

/// Makes a misspelt setting with this prefix an error.
pub fn reserve_prefix(prefix: &'static CStr) {
    // SAFETY: it takes a C string.
    unsafe { pg_sys::MarkGUCPrefixReserved(prefix.as_ptr()) };
}
