//! One section's answer to one question. `scripts/publish-bench` copies its tables into the manual.

use std::fmt;

use super::target::Target;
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
        let parts = Vec::from_iter(self.tables.iter().map(Table::to_string));
        let name = format!("{}/{}", self.question.key(), self.section);
        out.write_str(&marked(&name, &parts.join("\n")))
    }
}
