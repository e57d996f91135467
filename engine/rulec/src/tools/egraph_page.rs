//! `rulec inspect --html --egraph NODE`: the e-graphs that a node's segment grew to, as one page with no script.
//!
//! Each class is a dashed frame around its e-nodes, and lies a row below the classes that its first e-node reads.

use std::fmt::Write;
use std::path::Path;

use rulec_optimize::{Drawing, DrawnClass, DrawnNode};

use super::explain::rehearse;
use super::nodes;
use crate::{Error, Format, Model};

const STYLE: &str = ":root { color-scheme: light dark; } body { font: 14px system-ui, sans-serif; margin: 1rem; }
h1, h2 { font-size: 1rem; } div { overflow-x: auto; }
text { fill: CanvasText; text-anchor: middle; font-size: 12px; } .small { font-size: 9px; opacity: .7; }
rect { fill: Canvas; stroke: GrayText; rx: 5px; } .class { fill: #8881; stroke-dasharray: 4; }
path { fill: none; stroke: #8886; } g:hover path { stroke: CanvasText; }
.chosen rect, .chosen path { stroke: #e07b00; stroke-width: 2.5; }";

/// The size of an e-node, the room around it in its class, and the distance between rows.
const WIDTH: usize = 150;
const HEIGHT: usize = 34;
const MARGIN: usize = 8;
const ROW: usize = 104;

/// With no `format`, the passes are those of a session.
pub fn draw_egraphs(model: &Model, node: &str, format: Option<Format>, page: &Path) -> Result<(), Error> {
    let graph = nodes::named(&model.graph);
    let name = nodes::find(&graph, node).map(|(graph, id)| graph[id].origin.name.clone())?;
    let (_, report) = rehearse(model, format, |options| options.drawn = name)?;
    if report.drawings.is_empty() {
        return Err(Error::argument(format!(
            "there is no e-graph to draw: `{node}` was gone before a `saturate` pass ran, or no rule of one matched near it"
        )));
    }
    let title = format!("The search around {}", escaped(node));
    let mut text =
        format!("<!doctype html>\n<meta charset=\"utf-8\">\n<title>{title}</title>\n<style>{STYLE}</style>\n");
    text += &format!(
        "<h1>{title}</h1>\n<p>A dashed frame holds equal forms. Those that extraction chose are orange.</p>\n"
    );
    text.extend(report.drawings.iter().map(section));
    Ok(rulec_formats::write_whole(page, |file| file.write_all(text.as_bytes()))?)
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn frame_width(class: &DrawnClass) -> usize {
    class.nodes.len() * (WIDTH + MARGIN) + MARGIN
}

/// The top left corner of each class.
fn places(classes: &[DrawnClass]) -> Vec<(usize, usize)> {
    let mut ends = vec![0; classes.iter().map(|class| class.depth + 1).max().unwrap_or(0)];
    let place = |class: &DrawnClass| {
        let left = ends[class.depth] + MARGIN;
        ends[class.depth] = left + frame_width(class) + MARGIN;
        (left, class.depth * ROW + MARGIN)
    };
    classes.iter().map(place).collect()
}

fn section(Drawing { pass, costs: (before, after), classes }: &Drawing) -> String {
    let places = places(classes);
    let (mut frames, mut boxes) = (String::new(), String::new());
    let height = HEIGHT + 3 * MARGIN;
    for (class, &(left, top)) in classes.iter().zip(&places) {
        let (width, ty) = (frame_width(class), escaped(&class.ty));
        _ = writeln!(frames, r#"<rect class="class" x="{left}" y="{top}" width="{width}" height="{height}"/>"#);
        _ = writeln!(frames, r#"<text class="small" x="{}" y="{}">{ty}</text>"#, left + width / 2, top + height - 4);
        for (at, node) in class.nodes.iter().enumerate() {
            let bottom =
                |&child: &usize| (places[child].0 + frame_width(&classes[child]) / 2, places[child].1 + height);
            let corner = (left + MARGIN + at * (WIDTH + MARGIN), top + MARGIN);
            boxes += &e_node(node, corner, node.children.iter().map(bottom));
        }
    }
    let width =
        classes.iter().zip(&places).map(|(class, place)| place.0 + frame_width(class)).max().unwrap_or(0) + MARGIN;
    let height = places.iter().map(|place| place.1).max().unwrap_or(0) + ROW;
    let count: usize = classes.iter().map(|class| class.nodes.len()).sum();
    format!(
        "<h2>{}: {count} e-nodes in {} classes, cost {before} to {after}</h2>\n\
         <div><svg width=\"{width}\" height=\"{height}\">\n{frames}{boxes}</svg></div>\n",
        escaped(pass),
        classes.len()
    )
}

/// `sources` are the points at which the edges from its children start.
fn e_node(node: &DrawnNode, (left, top): (usize, usize), sources: impl Iterator<Item = (usize, usize)>) -> String {
    let (middle, class) = (left + WIDTH / 2, if node.is_chosen { "chosen" } else { "other" });
    let note = match node.rule {
        Some(rule) => format!("{}, by {}", node.cost, escaped(&rule)),
        None => node.cost.to_string(),
    };
    let edge = |(x, y): (usize, usize)| {
        format!(r#"<path d="M{x},{y} C{x},{} {middle},{} {middle},{top}"/>"#, y + 24, top.saturating_sub(24))
    };
    format!(
        "<g class=\"{class}\">{}<rect x=\"{left}\" y=\"{top}\" width=\"{WIDTH}\" height=\"{HEIGHT}\"/>\
         <text x=\"{middle}\" y=\"{}\">{}</text><text class=\"small\" x=\"{middle}\" y=\"{}\">{note}</text></g>\n",
        sources.map(edge).collect::<String>(),
        top + 14,
        escaped(&node.label),
        top + 27,
    )
}
