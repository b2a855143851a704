//! The name of a line that has been given none. To change how it is made would rename jobs, and a
//! run could then be made under both names during an upgrade.

use std::collections::{HashMap, HashSet};
use std::os::unix::ffi::OsStrExt;

use sha2::{Digest, Sha256};

use super::syntax::{Line, Variables};

/// Commands that only prepare for the one that a person would name the line after.
const PRELUDES: [&str; 10] = [
    "cd", "test", "[", "[[", ".", "source", "export", "sleep", "umask", "command",
];

/// Each line's name. Twins, which have one command, are named for what sets each apart and never for
/// their order, so that no edit gives a line the job of another.
pub fn of(lines: &[&Line], source: Option<&str>) -> Vec<String> {
    let stems = Vec::from_iter(lines.iter().map(|line| stem(line, source)));
    let known: HashSet<&str> = stems.iter().map(String::as_str).collect();
    let mut families = HashMap::<&str, Vec<usize>>::new();
    for (index, line) in lines.iter().enumerate() {
        // A line whose default name has been written above it stays a twin, or the others' would change.
        let family = match line.options.name.as_deref() {
            None => &stems[index],
            Some(name) if known.contains(name) => name,
            Some(name) => name.rsplit_once('-').map_or(name, |(stem, _)| stem),
        };
        families.entry(family).or_default().push(index);
    }
    let (mut names, mut counts) = (vec![String::new(); lines.len()], HashMap::new());
    for (stem, mut members) in families {
        members.sort_by_key(|index| &lines[*index].comment);
        let twins = Vec::from_iter(members.iter().map(|index| lines[*index]));
        for (index, mark) in members.into_iter().zip(marks(&twins)) {
            names[index] = lines[index].options.name.clone().unwrap_or_else(|| {
                let name = mark.map_or(stem.into(), |mark| format!("{stem}-{mark:08x}"));
                // Copies do the same at the same times, so it does not matter which is which.
                let count = counts.entry(name.clone()).or_insert(0);
                *count += 1;
                match count {
                    1 => name,
                    count => format!("{name}-{count}"),
                }
            });
        }
    }
    names
}

/// For each twin, a hash of the variables that not all share, and of its times too where another has
/// the same variables. None if nothing sets them apart.
fn marks(twins: &[&Line]) -> Vec<Option<u32>> {
    let mut shared = Variables::clone(&twins[0].variables);
    for twin in twins {
        shared.retain(|name, value| twin.variables.get(name) == Some(value));
    }
    let traits = Vec::from_iter(twins.iter().map(|twin| {
        let own = (twin.variables.iter()).filter(|(name, _)| !shared.contains_key(*name));
        let own = own.flat_map(|(name, value)| [name.as_bytes(), value.as_bytes()]);
        let schedule = twin.schedule.as_deref().unwrap_or_default();
        let times = format!("{schedule} {}", twin.options.policy.time_zone);
        (hash(&Vec::from_iter(own).join(&0)), times)
    }));
    let mut schedules = HashMap::<u32, HashSet<&str>>::new();
    for (variables, times) in &traits {
        schedules.entry(*variables).or_default().insert(times);
    }
    let marks = traits
        .iter()
        .map(|(variables, times)| match schedules[variables].len() {
            1 => (schedules.len() > 1).then_some(*variables),
            _ => Some(hash(format!("{variables} {times}").as_bytes())),
        });
    marks.collect()
}

fn stem(line: &Line, source: Option<&str>) -> String {
    let parts = [
        source.unwrap_or_default().as_bytes(),
        line.user.as_deref().unwrap_or_default().as_bytes(),
        line.command.trim_ascii(),
        line.input.trim_ascii(),
    ];
    let program = program(&String::from_utf8_lossy(&line.command));
    let program = program.as_deref().unwrap_or("sh");
    // An `@reboot` line has no job, and so is no twin of a line that has.
    let kind = line.schedule.as_ref().map_or("@reboot", |_| "");
    format!("{program}-{:08x}{kind}", hash(&parts.join(&0)))
}

pub fn hash(bytes: &[u8]) -> u32 {
    let digest = Sha256::digest(bytes);
    u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]])
}

/// The base name of the command's program. None where a word might as well be an argument.
fn program(command: &str) -> Option<String> {
    let mut words = shlex::Shlex::new(command);
    let ends_command = |word: &String| ["&&", "||"].contains(&word.as_str()) || word.ends_with(';');
    let mut prelude = None;
    while let Some(word) = words.next() {
        let word = word.trim_start_matches(['(', '{']);
        if word.contains(['`', '(']) || word.matches('{').count() != word.matches('}').count() {
            return None;
        } else if PRELUDES.contains(&word) {
            prelude = Some(word.to_owned());
            words.find(ends_command);
        } else if !word.is_empty() && !word.contains('=') {
            let path = word.split([';', '&', '|', '<', '>', ')', ' ']).next()?;
            let name = path.rsplit('/').next()?;
            let is_plain = |it: char| it.is_ascii_alphanumeric() || "._+-".contains(it);
            let is_name = name.starts_with(char::is_alphanumeric) && name.chars().all(is_plain);
            return is_name.then(|| name.chars().take(40).collect());
        }
    }
    prelude.filter(|it| it.starts_with(char::is_alphabetic))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_named_for_its_program_and_never_for_an_argument() {
        for (command, name) in [
            ("/usr/local/bin/backup.sh --password secret", "backup.sh"),
            ("PW='a secret' B=secret ./sync>/dev/null", "sync"),
            ("cd /srv/app && bin/rake secret", "rake"),
            (
                "test -x /usr/sbin/anacron || { cd / && run-parts secret; }",
                "run-parts",
            ),
            ("(cd /srv; ${HOME}/bin/report)", "report"),
            ("sleep 5", "sleep"),
            ("PW=$(echo secret) sync", ""),
            ("PW=`echo secret` sync", ""),
            ("PW=${A:-a secret} sync", ""),
            ("> secret", ""),
            ("'unclosed secret", ""),
        ] {
            assert_eq!(program(command).unwrap_or_default(), name, "{command}");
        }
    }
}
