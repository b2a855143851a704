//! The man page and the shells' completions.

use std::io::{self, Write};

use clap::{Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;

use crate::exit::Outcome;
use crate::options::Options;
use crate::stdout;

pub fn print_completions(shell: Shell) -> Outcome {
    // The generators would offer the hidden subcommand too.
    let options = Options::command();
    let public = options.get_subcommands().filter(|it| !it.is_hide_set());
    let mut offered =
        (Command::new("beehive").version(env!("CARGO_PKG_VERSION"))).subcommands(public.cloned());
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut offered, "beehive", &mut script);
    stdout::print(script)?;
    Ok(0)
}

/// Prints one page, with a section for each subcommand.
pub fn print_man_page() -> Outcome {
    let mut options = Options::command().disable_help_subcommand(true);
    options.build();
    let page = Man::new(options.clone());
    let out = &mut Vec::new();
    page.render_title(out)?;
    page.render_name_section(out)?;
    page.render_synopsis_section(out)?;
    page.render_description_section(out)?;
    print_actions(&options, out)?;
    stdout::print(out)?;
    Ok(0)
}

fn print_actions(parent: &Command, out: &mut impl Write) -> io::Result<()> {
    for action in parent.get_subcommands().filter(|it| !it.is_hide_set()) {
        let name = action.get_bin_name().unwrap_or(action.get_name());
        writeln!(out, ".SH \"{}\"", name.to_uppercase())?;
        // The generator's own synopsis leaves out the `--` before the command.
        let usage = action.clone().render_usage().to_string();
        let synopsis = usage.trim_start_matches("Usage: ").replace('-', "\\-");
        writeln!(out, ".B {synopsis}")?;

        let page = Man::new(action.clone());
        let mut text = Vec::new();
        page.render_description_section(&mut text)?;
        page.render_options_section(&mut text)?;
        let subsections = String::from_utf8_lossy(&text).replace("\n.SH ", "\n.SS ");
        write!(out, "{subsections}")?;
        if let Some(codes) = action.get_after_help() {
            print_exit_codes(&codes.to_string(), out)?;
        }
        print_actions(action, out)?;
    }
    Ok(())
}

/// An indented line of `text` is a code and its meaning.
fn print_exit_codes(text: &str, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, ".SS \"EXIT STATUS\"")?;
    for line in text.lines() {
        match line.strip_prefix("  ").and_then(|it| it.split_once(' ')) {
            Some((code, meaning)) => writeln!(out, ".TP\n.B {code}\n{}", meaning.trim())?,
            None => writeln!(out, "{line}")?,
        }
    }
    Ok(())
}
