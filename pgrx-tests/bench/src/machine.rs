//! What the figures were measured on.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::thread::available_parallelism;

use beehive_tests::{Sandbox, find_program, output_of, pg_bin};

use crate::series::{Series, figure};
use crate::turn::timed;

/// A paragraph with the command, the hardware and the versions.
pub fn describe() -> String {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let command = match arguments.join(" ").as_str() {
        "" => "make bench".to_owned(),
        arguments => format!("make bench ARGS='{arguments}'"),
    };
    format!(
        "Measured by `{command}` on {}, {} cores; a flush to disk takes {} ms.\n{}.",
        processor(),
        available_parallelism().map_or(1, usize::from),
        figure(flush_ms()),
        versions().join(", "),
    )
}

fn processor() -> String {
    let info = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    info.lines()
        .find_map(|line| Some(line.strip_prefix("model name")?.split_once(": ")?.1))
        .unwrap_or(std::env::consts::ARCH)
        .to_owned()
}

/// Rewrites one page and flushes it, as a commit does, where the servers will keep their data.
fn flush_ms() -> f64 {
    let sandbox = Sandbox::new();
    let file = File::create(sandbox.dir().join("page")).expect("a scratch file");
    let flush = || {
        file.write_all_at(&[1; 8192], 0).expect("write");
        file.sync_data().expect("fdatasync");
    };
    let times: Series = (0..200).map(|_| timed(flush).as_secs_f64() * 1e3).collect();
    if times.median() < 0.01 {
        eprintln!(
            "warning: flushes cost nothing here, so nothing is durable: set TMPDIR to a disk"
        );
    }
    times.median()
}

fn versions() -> Vec<String> {
    let programs = [
        ("PostgreSQL", Some(pg_bin().join("postgres"))),
        ("Redis", find_program("redis-server")),
        ("etcd", find_program("etcd")),
    ];
    let version = |(name, program): (&str, Option<_>)| {
        let banner = output_of(Command::new(program?).arg("--version"));
        let mut words = banner.split([' ', '=', '\n']);
        let number = words.find(|word| word.starts_with(|c: char| c.is_ascii_digit()))?;
        Some(format!("{name} {number}"))
    };
    programs.into_iter().filter_map(version).collect()
}
