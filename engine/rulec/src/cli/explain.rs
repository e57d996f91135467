//! `rulec explain`.

use std::env;
use std::io::{self, IsTerminal};

use clap::Args;
use itertools::Itertools;
use rulec_dsl::pattern::Site;
use rulec_dsl::{Code, ItemKey, Library, Namespace, Problem, nearest};
use rulec_ir::{OpError, refuse};
use rulec_optimize::{Outcome, Sighting};

use super::arguments::{Passes, Source};
use super::terminal::print;
use crate::{Error, Format, Model, nodes};

/// Without `--all`: how many different misses are shown, and how many nodes are listed for a miss or as firings.
const MISSES: usize = 5;
const NODES: usize = 3;
const FIRINGS: usize = 24;

#[derive(Args)]
pub struct Explain {
    #[command(flatten)]
    source: Source,
    /// The rule to follow
    #[arg(long, value_name = "NAME")]
    rule: String,
    /// Only where the rule's root stands at this node
    #[arg(long, value_name = "NODE")]
    at: Option<String>,
    /// List every firing and every near miss
    #[arg(long)]
    all: bool,
    /// Optimise as `opt --opset N` does
    #[arg(long, value_name = "N")]
    opset: Option<u32>,
    /// Optimise as `run` does, and not as `opt` does
    #[arg(long, conflicts_with = "opset")]
    run: bool,
    #[command(flatten)]
    passes: Passes,
}

pub fn rule_named(library: &Library, name: &str) -> Result<ItemKey, OpError> {
    if let Some(key) = library.find(Namespace::Rule, name.into()) {
        return Ok(key);
    }
    match nearest(name, library.all(Namespace::Rule).map(|key| key.name)) {
        Some(near) => refuse!("there is no rule `{name}`; did you mean `{near}`?"),
        None => refuse!("there is no rule `{name}`; give its file with `--rules`"),
    }
}

pub fn explain(arguments: &Explain) -> Result<(), Error> {
    let (path, options) = (&arguments.source.model, arguments.passes.options(&arguments.source));
    let mut model = if arguments.run { Model::load(path, &options) } else { Model::load_for_saving(path, &options) }?;
    arguments.opset.map(|opset| model.set_opset(opset)).transpose()?;
    let format = Format::of(path).ok().filter(|_| arguments.opset.is_none()).unwrap_or(Format::Onnx);
    let key = rule_named(&model.library, &arguments.rule)?;
    let graph = nodes::named(&model.graph);
    let at = arguments.at.as_ref().map(|name| nodes::find(&graph, name)).transpose()?;
    let at = at.and_then(|(graph, id)| graph[id].origin.name.clone());
    let (_, report) = model.rehearse((!arguments.run).then_some(format), |options| options.watched = Some(key))?;

    let is_shown = |sighting: &&Sighting| match &at {
        Some(_) => sighting.place.as_ref().is_some_and(|place| place.name == at),
        None => !matches!(&sighting.outcome, Outcome::Missed(miss) if miss.progress == 0),
    };
    let (firings, misses): (Vec<_>, Vec<_>) =
        report.sightings.iter().filter(is_shown).partition(|sighting| matches!(sighting.outcome, Outcome::Fired));
    let limit = |most: usize| if arguments.all { usize::MAX } else { most };
    let there = at.as_ref().map(|name| format!(" at `{name}`")).unwrap_or_default();
    let mut text = match firings.len() {
        0 => format!("`{}` did not fire{there}\n", key.name),
        1 => format!("`{}` fired once{there}\n", key.name),
        count => format!("`{}` fired {count} times{there}\n", key.name),
    };
    text += &list(&firings, limit(FIRINGS));
    text += &match (firings.is_empty() && misses.is_empty(), &at) {
        (true, Some(_)) => "that node is inside a match that fired, or was gone before the rule ran\n".into(),
        (true, None) => "when it ran, no node had the op that its pattern starts with\n".into(),
        (false, _) => near_misses(&model.library, key, &misses, limit(MISSES), limit(NODES)),
    };
    print(&text)
}

fn list(sightings: &[&Sighting], most: usize) -> String {
    let line = |sighting: &&Sighting| match &sighting.place {
        Some(place) => format!("  at {place}, in the pass `{}`\n", sighting.pass),
        None => format!("  at a value that other rules made, in the pass `{}`\n", sighting.pass),
    };
    let more = (sightings.len() > most).then(|| format!("  and {} more\n", sightings.len() - most));
    sightings.iter().take(most).map(line).chain(more).collect()
}

/// Equal layers miss in the same way, so each reason is shown once, with its nodes.
fn near_misses(library: &Library, key: ItemKey, misses: &[&Sighting], most: usize, most_nodes: usize) -> String {
    let mut groups: Vec<((Site, String), Vec<&Sighting>)> = vec![];
    for &sighting in misses {
        let cause = cause(library, key, sighting);
        match groups.iter_mut().find(|(other, _)| *other == cause) {
            Some((_, group)) => group.push(sighting),
            None => groups.push((cause, vec![sighting])),
        }
    }
    let color = io::stdout().is_terminal() && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let show = |((site, reason), group): &((Site, String), Vec<&Sighting>)| {
        let problem = Problem::new(Code::Evaluation, site.span, "").label(reason);
        // The first line would call it an error.
        let excerpt = library.locate(site.item, &problem).render(color).lines().skip(1).join("\n");
        format!("\nnear miss: {reason}\n{}{excerpt}\n", list(group, most_nodes))
    };
    let more = (groups.len() > most).then(|| format!("\n`--all` shows {} more\n", groups.len() - most));
    groups.iter().take(most).map(show).chain(more).collect()
}

fn cause(library: &Library, key: ItemKey, sighting: &Sighting) -> (Site, String) {
    let reason = match &sighting.outcome {
        Outcome::Missed(miss) => return (miss.site, miss.reason.to_string().split_whitespace().join(" ")),
        Outcome::Fired => "fired".into(),
        Outcome::NotExtracted => "matched, but extraction chose something cheaper, or as cheap".into(),
        Outcome::Beaten(rule) => format!("matched, but `{rule}` fired there first"),
        Outcome::NothingNew => "matched, but added nothing: the e-graph had the result, or left the node out".into(),
        Outcome::Overtaken => format!("matched before the pass `{}`, but not when its own pass ran", sighting.pass),
    };
    let span = library.rule(key).map(|rule| rule.item.replacement.span).unwrap_or_default();
    (Site { item: key, span }, reason)
}
