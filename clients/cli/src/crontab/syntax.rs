//! Finding the lines of a crontab, as Debian's cron and cronie do. No error repeats a command or a
//! variable's value, which may be a secret.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;

use beehive_rules::Quoted;

use crate::options::crontab::LineOptions;

const MOST_LINES: usize = 10_000;
/// Of a line, and of all variables together.
const MOST_BYTES: usize = 32 << 10;
const MOST_VARIABLES: usize = 256;
const FIELDS: [&str; 5] = ["minute", "hour", "day of month", "month", "day of week"];

pub type Variables = BTreeMap<OsString, OsString>;
/// A line's number, and what is wrong with it.
pub type Mistake = (usize, String);

pub struct Line {
    pub number: usize,
    /// None for `@reboot`.
    pub schedule: Option<String>,
    pub user: Option<String>,
    pub command: Vec<u8>,
    pub input: Vec<u8>,
    /// The settings above it.
    pub variables: Rc<Variables>,
    /// cronie's `-n`.
    pub mails_only_failure: bool,
    /// The words after `# beehive:`, which `options` are read from.
    pub comment: Vec<String>,
    pub options: LineOptions,
}

pub fn read(bytes: &[u8], has_users: bool) -> (Vec<Line>, Vec<Mistake>) {
    let text = without_mark(bytes);
    let end = if text.contains(&b'\n') { b'\n' } else { b'\r' };
    let mut reader = Reader {
        has_users,
        defaults: LineOptions::read(&[]).expect("no option is required"),
        variables: Rc::default(),
        comment: None,
        lines: Vec::new(),
        mistakes: Vec::new(),
    };
    for (mut line, number) in text.split_inclusive(|it| *it == end).zip(1..) {
        if number > MOST_LINES {
            let problem = "a file may have 10,000 lines. Split it into the files of a directory.";
            reader.mistakes.push((number, problem.into()));
            break;
        }
        while let [rest @ .., b'\r' | b'\n'] = line {
            line = rest;
        }
        if let Err(problem) = reader.take(line.trim_ascii_start(), number) {
            reader.mistakes.push((number, problem));
        }
    }
    reader.require_no_comment();
    (reader.lines, reader.mistakes)
}

/// The bytes after a byte order mark, as UTF-8 if that says UTF-16.
fn without_mark(bytes: &[u8]) -> Cow<'_, [u8]> {
    let (rest, unit): (_, fn([u8; 2]) -> u16) = match bytes {
        [0xff, 0xfe, rest @ ..] => (rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => (rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => return rest.into(),
    };
    let units = Vec::from_iter(rest.as_chunks().0.iter().copied().map(unit));
    String::from_utf16_lossy(&units).into_bytes().into()
}

struct Reader {
    has_users: bool,
    defaults: LineOptions,
    variables: Rc<Variables>,
    /// The `# beehive:` comment that awaits its line, with its own line's number.
    comment: Option<(usize, Vec<String>)>,
    lines: Vec<Line>,
    mistakes: Vec<Mistake>,
}

impl Reader {
    fn take(&mut self, line: &[u8], number: usize) -> Result<(), String> {
        if line.contains(&0) {
            return Err("it has a zero byte. Save the file as UTF-8 text.".into());
        } else if line.len() > MOST_BYTES {
            return Err("it is longer than 32 KiB. Move the command into a script.".into());
        }
        let comment = line.strip_prefix(b"#").map(<[u8]>::trim_ascii_start);
        if let Some((mark, words)) = comment.and_then(|it| it.split_at_checked(8))
            && mark.eq_ignore_ascii_case(b"beehive:")
        {
            let words =
                str::from_utf8(words).map_err(|_| "the comment is not UTF-8. Save the file so.")?;
            let words = shlex::split(words).ok_or("the comment has an open quote. Close it.")?;
            self.comment
                .get_or_insert((number, Vec::new()))
                .1
                .extend(words);
        } else if comment.is_some() || line.is_empty() {
            self.require_no_comment();
        } else if let Some((name, value)) = setting(line) {
            self.require_no_comment();
            self.set(name, value)?;
        } else {
            self.take_command(line, number)?;
        }
        Ok(())
    }

    /// Or else the comment of a line that has been commented out would name the next line.
    fn require_no_comment(&mut self) {
        let problem = "the \"# beehive:\" comment is not right above a command's line. Move it there, or begin it with ##.";
        (self.mistakes).extend(
            self.comment
                .take()
                .map(|(number, _)| (number, problem.into())),
        );
    }

    fn set(&mut self, name: OsString, value: OsString) -> Result<(), String> {
        // sendmail would take a word that begins with a dash for an option.
        let is_address = |word: &[u8]| {
            !word.starts_with(b"-")
                && word.iter().all(u8::is_ascii_graphic)
                && !word.iter().any(|it| b"$#".contains(it))
        };
        if name == "MAILTO" && !value.as_bytes().split(|it| *it == b' ').all(is_address) {
            return Err(
                "MAILTO is not a list of addresses. Write it as in MAILTO=ann@example.com,bob."
                    .into(),
            );
        }
        let others = self.variables.iter().filter(|(it, _)| **it != name);
        let sizes = Vec::from_iter(
            others
                .chain([(&name, &value)])
                .map(|(name, value)| name.len() + value.len()),
        );
        if sizes.len() > MOST_VARIABLES || sizes.iter().sum::<usize>() > MOST_BYTES {
            return Err(
                "a file may set 256 variables, of 32 KiB in all. Move some into a script.".into(),
            );
        }
        Rc::make_mut(&mut self.variables).insert(name, value);
        Ok(())
    }

    fn take_command(&mut self, line: &[u8], number: usize) -> Result<(), String> {
        let (comment_number, comment) = self.comment.take().unwrap_or_default();
        // In cronie, a dash keeps the line out of syslog.
        let mut rest = line.strip_prefix(b"-").unwrap_or(line);
        let schedule = schedule(&mut rest)?;
        let user = self.has_users.then(|| word(&mut rest));
        let mails_only_failure = word(&mut { rest }) == "-n";
        if mails_only_failure {
            word(&mut rest);
        }
        let (command, input) = split_input(rest.trim_ascii_start());
        if command.is_empty() {
            let before = if self.has_users {
                "the schedule and the user"
            } else {
                "the schedule"
            };
            return Err(format!("the command is missing. Write it after {before}."));
        }
        // A sixth field would run a file of the home directory, or nothing.
        if ["*", "?"].contains(&word(&mut command.as_slice()).as_str()) {
            return Err("the schedule has more than five fields. Leave out the second or the year, or use @every.".into());
        }
        let options = match comment.is_empty() {
            true => Ok(self.defaults.clone()),
            false => LineOptions::read(&comment),
        };
        let options = options.and_then(|it| {
            let only_named = LineOptions {
                name: it.name.clone(),
                ..self.defaults.clone()
            };
            match schedule.is_some() || it == only_named {
                true => Ok(it),
                false => Err("an @reboot line takes no options. Give it only a name.".into()),
            }
        });
        match options {
            Err(problem) => self.mistakes.push((comment_number, problem)),
            Ok(options) => self.lines.push(Line {
                number,
                schedule,
                user,
                command,
                input,
                variables: Rc::clone(&self.variables),
                mails_only_failure,
                comment,
                options,
            }),
        }
        Ok(())
    }
}

/// Takes the next word off the front.
fn word(rest: &mut &[u8]) -> String {
    let text = rest.trim_ascii_start();
    let end = text.iter().position(u8::is_ascii_whitespace);
    let (word, after) = text.split_at(end.unwrap_or(text.len()));
    *rest = after;
    String::from_utf8_lossy(word).into()
}

/// Takes the schedule off the front. None for `@reboot`.
fn schedule(rest: &mut &[u8]) -> Result<Option<String>, String> {
    let first = word(&mut { *rest });
    if first.starts_with('@') {
        return Ok(match word(rest).to_ascii_lowercase().as_str() {
            "@reboot" => None,
            "@every" => Some(format!("@every {}", word(rest))),
            _ => Some(first),
        });
    } else if !first.starts_with(|it: char| it.is_ascii_digit() || "*~".contains(it)) {
        return Err("the minute is not a number or *. Begin the line with a schedule, as in \"30 3 * * *\", \
                    or with # for a comment, or write it as NAME=value.".into());
    }
    let mut fields = Vec::new();
    for name in FIELDS {
        let field = word(rest);
        let is_plain = |it: char| it.is_ascii_alphanumeric() || "*,-/~?#+|".contains(it);
        let is_cron_field = |it: &str| it.chars().all(is_plain) && !it.starts_with('/');
        // Whatever follows a word that is no field is the command.
        let is_word = field.len() > 2 && field.starts_with(char::is_alphabetic);
        if field.is_empty() || !is_cron_field(&field) || is_word && !is_name(name, &field) {
            let start = Quoted(&fields.join(" ")).to_string();
            return Err(format!(
                "the {name} is missing or unreadable, after {start}. Give minute, hour, day of month, month and \
                 day of week, as in \"30 3 * jan-jun mon\", and then the command."
            ));
        }
        fields.push(field);
    }
    Ok(Some(fields.join(" ")))
}

/// Whether a word may be meant as a value of this field.
fn is_name(field: &str, word: &str) -> bool {
    let names = match field {
        "month" => "jan feb mar apr may jun jul aug sep oct nov dec",
        "day of week" => "sun mon tue wed thu fri sat",
        _ => "l-",
    };
    names
        .split(' ')
        .any(|it| word.to_ascii_lowercase().starts_with(it))
}

/// Reads `NAME = value`. Either may be in quotes, and nothing in them is expanded.
pub fn setting(line: &[u8]) -> Option<(OsString, OsString)> {
    let (name, value) = line.split_at(line.iter().position(|it| *it == b'=')?);
    let (name, value) = (name.trim_ascii(), value[1..].trim_ascii());
    let name = match unquoted(name) {
        None if name.iter().any(u8::is_ascii_whitespace) => return None,
        inside => inside.unwrap_or(name),
    };
    let pair = [name, unquoted(value).unwrap_or(value)].map(|it| OsStr::from_bytes(it).to_owned());
    (!name.is_empty()).then(|| pair.into())
}

fn unquoted(text: &[u8]) -> Option<&[u8]> {
    match text {
        [first @ (b'"' | b'\''), inside @ .., last] if first == last => Some(inside),
        _ => None,
    }
}

/// The command, and its input: what follows the first `%`, with a line's end for each further one.
fn split_input(text: &[u8]) -> (Vec<u8>, Vec<u8>) {
    let (mut command, mut input, mut rest) = (Vec::new(), Vec::new(), text);
    loop {
        rest = match rest {
            [b'\\', byte @ (b'%' | b'\\'), rest @ ..] => {
                command.push(*byte);
                rest
            }
            [b'%', ..] | [] => break,
            [byte, rest @ ..] => {
                command.push(*byte);
                rest
            }
        };
    }
    let mut is_escaped = false;
    for &byte in rest.iter().skip(1) {
        if is_escaped && byte != b'%' {
            input.push(b'\\');
        }
        match byte {
            b'\\' => {}
            b'%' if !is_escaped => input.push(b'\n'),
            _ => input.push(byte),
        }
        is_escaped = byte == b'\\';
    }
    let needs_end = input.last().is_some_and(|it| *it != b'\n');
    input.extend(
        is_escaped
            .then_some(b'\\')
            .into_iter()
            .chain(needs_end.then_some(b'\n')),
    );
    (command, input)
}
