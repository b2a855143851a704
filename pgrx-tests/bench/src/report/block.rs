//! One section's answer to one question. `scripts/publish-bench` copies it into the manual.

use std::fmt;

use super::target::{self, Target};
use super::{Question, Table};

pub struct Block {
    pub question: Question,
    pub section: String,
    pub tables: Vec<Table>,
    pub targets: Vec<Target>,
}

/// Text between the comments that name it.
pub fn marked(name: &str, text: &str) -> String {
    format!(
        "<!-- BEGIN {name} -->\n\n{}\n\n<!-- END {name} -->\n",
        text.trim_end()
    )
}

impl fmt::Display for Block {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut parts = Vec::from_iter(self.tables.iter().map(Table::to_string));
        if !self.targets.is_empty() {
            let met = self.targets.iter().filter(|it| it.is_met()).count();
            // A miss is never folded away.
            let open = if met < self.targets.len() {
                " open"
            } else {
                ""
            };
            parts.push(format!(
                "<details{open}><summary>Targets: {met} of {} met</summary>\n\n{}\n</details>",
                self.targets.len(),
                target::table(&self.targets).grid()
            ));
        }
        let name = format!("{}/{}", self.question.key(), self.section);
        out.write_str(&marked(&name, &parts.join("\n")))
    }
}
