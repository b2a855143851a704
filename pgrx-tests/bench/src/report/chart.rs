//! Bar charts in SVG: a bar for the median, and a whisker from the slowest round to the fastest.

use crate::contestant::{ADVISORY, BEEHIVE, EMPTY_WRITE, SELECT_1};
use crate::series::{Series, figure};

const PANEL_WIDTH: usize = 440;
const LABEL_WIDTH: usize = 150;
const LONGEST_BAR: f64 = 215.0;
const LINE_HEIGHT: usize = 22;
const MARGIN: usize = 14;

const OURS: &str = "#e69f00";
const RIVAL: &str = "#5b8db8";
const REFERENCE: &str = "#c8c8c8";

/// One chart, with a linear scale of its own that starts at zero.
pub struct Panel {
    pub title: String,
    pub bars: Vec<(String, Series)>,
}

/// Lays the panels out two abreast.
pub fn svg(panels: &[Panel]) -> String {
    let (mut elements, mut top) = (Vec::new(), MARGIN);
    for pair in panels.chunks(2) {
        for (column, panel) in pair.iter().enumerate() {
            let left = MARGIN + column * PANEL_WIDTH;
            elements.push(format!(r#"<g transform="translate({left} {top})">"#));
            elements.extend(draw(panel));
            elements.push("</g>".to_owned());
        }
        let bars = pair
            .iter()
            .map(|panel| panel.bars.len())
            .fold(0, usize::max);
        top += (bars + 2) * LINE_HEIGHT;
    }
    let (width, height) = (2 * (PANEL_WIDTH + MARGIN), top + LINE_HEIGHT);
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12">
<rect width="{width}" height="{height}" fill="white"/>
{}
<text x="{MARGIN}" y="{top}" fill="dimgray">Longer is faster. Bars are medians, and whiskers span the rounds. Grey bars keep no lock across a restart.</text>
</svg>
"#,
        elements.join("\n")
    )
}

fn draw(panel: &Panel) -> Vec<String> {
    let greatest = panel
        .bars
        .iter()
        .map(|(_, rate)| rate.greatest())
        .fold(0.0, f64::max);
    let length = |rate: f64| rate / greatest * LONGEST_BAR;
    let x = |rate: f64| LABEL_WIDTH as f64 + length(rate);
    let mut elements = vec![format!(
        r#"<text y="12" font-weight="bold">{}</text>"#,
        panel.title
    )];
    for (index, (name, rate)) in panel.bars.iter().enumerate() {
        let top = (index + 1) * LINE_HEIGHT;
        let (middle, baseline, label_end) = (top + 8, top + 12, LABEL_WIDTH - 6);
        let (bar, colour) = (length(rate.median()), colour(name));
        let (least, greatest) = (x(rate.least()), x(rate.greatest()));
        let (value_start, value) = (greatest + 5.0, figure(rate.median()));
        elements.extend([
            format!(r#"<text x="{label_end}" y="{baseline}" text-anchor="end">{name}</text>"#),
            format!(r#"<rect x="{LABEL_WIDTH}" y="{top}" width="{bar:.1}" height="16" fill="{colour}"/>"#),
            format!(r#"<path d="M{least:.1} {middle}H{greatest:.1}" stroke="black"/>"#),
            format!(r#"<text x="{value_start:.1}" y="{baseline}">{value}</text>"#),
        ]);
    }
    elements
}

fn colour(name: &str) -> &'static str {
    match name {
        SELECT_1 | EMPTY_WRITE | ADVISORY => REFERENCE,
        _ if name.starts_with(BEEHIVE) => OURS,
        _ => RIVAL,
    }
}
