//! The name of a line that has been given none. To change how it is made would rename jobs, and a
//! run could then be made under both names during an upgrade.

use std::collections::HashMap;

use sha2::{Digest, Sha256};

use super::syntax::Line;

/// Commands that only prepare for the one that a person would name the line after.
const PRELUDES: [&str; 10] = [
    "cd", "test", "[", "[[", ".", "source", "export", "sleep", "umask", "command",
];

/// Each line's name. Lines with one command are numbered by what they are, not by where they stand.
pub fn of(lines: &[&Line], source: Option<&str>) -> Vec<String> {
    let mut order = Vec::from_iter(0..lines.len());
    order.sort_by_key(|index| {
        let line = lines[*index];
        (
            line.schedule.is_none(),
            &line.variables,
            &line.schedule,
            &line.comment,
        )
    });
    let (mut names, mut counts) = (vec![String::new(); lines.len()], HashMap::new());
    for index in order {
        let line = lines[index];
        names[index] = line.options.name.clone().unwrap_or_else(|| {
            let name = stem(line, source);
            match counts
                .entry(name.clone())
                .and_modify(|it| *it += 1)
                .or_insert(1)
            {
                1 => name,
                count => format!("{name}-{count}"),
            }
        });
    }
    names
}

fn stem(line: &Line, source: Option<&str>) -> String {
    let parts = [
        source.unwrap_or_default().as_bytes(),
        line.user.as_deref().unwrap_or_default().as_bytes(),
        line.command.trim_ascii(),
        line.input.trim_ascii(),
    ];
    let program = program(&String::from_utf8_lossy(&line.command));
    format!(
        "{}-{:08x}",
        program.as_deref().unwrap_or("sh"),
        hash(&parts.join(&0))
    )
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
