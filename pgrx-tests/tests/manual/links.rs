//! The links between the manual's pages.

use std::path::Path;

use crate::{files, path, read};

/// The lines of a page that are not in a code block.
fn prose(page: &str) -> Vec<String> {
    let text = read(page);
    let parts = text.split("```").step_by(2);
    parts.flat_map(str::lines).map(str::to_owned).collect()
}

/// The targets of a page's links within the repository.
fn links(page: &str) -> Vec<String> {
    let text = prose(page).join("\n");
    let targets = (text.split("](").skip(1)).filter_map(|rest| Some(rest.split_once(')')?.0));
    let local = targets.filter(|target| !target.contains("://"));
    local.map(str::to_owned).collect()
}

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let title = heading.trim_start_matches('#').trim().to_lowercase();
    let is_kept = |it: &char| it.is_alphanumeric() || "-_".contains(*it);
    title.replace(' ', "-").chars().filter(is_kept).collect()
}

fn leads_somewhere(page: &str, link: &str) -> bool {
    let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
    let target = match file {
        "" => page.to_owned(),
        _ => Path::new(page).with_file_name(file).display().to_string(),
    };
    let is_wanted = |line: &String| line.starts_with('#') && anchor(line) == wanted;
    path(&target).exists() && (wanted.is_empty() || prose(&target).iter().any(is_wanted))
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for page in files("", "md") {
        let links = links(&page).into_iter();
        let dead = links.filter(|link| !leads_somewhere(&page, link));
        broken.extend(dead.map(|link| format!("{page}: {link}")));
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_links_every_page() {
    let (links, pages) = (links("README.md"), files("docs", "md"));
    for page in pages {
        assert!(links.contains(&page), "the README does not link {page}");
    }
}
