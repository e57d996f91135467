//! `rulec explain`.

use itertools::Itertools;
use rulec_codegen::Cpu;
use rulec_dsl::pattern::Site;
use rulec_dsl::{Code, ItemKey, Library, Namespace, Problem, nearest};
use rulec_ir::{Graph, Node, OpError, Rates, refuse};
use rulec_optimize::{Options, Outcome, PassReport, Purpose, Rejection, Report, Sighting, optimize};

use super::nodes;
use crate::report::budget_ended;
use crate::{Error, Format, Model};

/// Without `--all`: how many different misses are shown, and how many nodes are listed for a miss or as firings.
const MISSES: usize = 5;
const NODES: usize = 3;
const FIRINGS: usize = 24;

pub fn rule_named(library: &Library, name: &str) -> Result<ItemKey, OpError> {
    if let Some(key) = library.find(Namespace::Rule, name.into()) {
        return Ok(key);
    }
    match nearest(name, library.all(Namespace::Rule).map(|key| key.name)) {
        Some(near) => refuse!(OpError::Argument, "there is no rule `{name}`; did you mean `{near}`?"),
        None => refuse!(OpError::Argument, "there is no rule `{name}`; give its file with `--rules`"),
    }
}

/// What [`explain`] is asked.
#[derive(Default)]
pub struct Question<'a> {
    /// The rule to follow.
    pub rule: &'a str,
    /// Only where its root stands at this node.
    pub at: Option<&'a str>,
    /// Whether to list every firing and every near miss.
    pub all: bool,
    /// The format that the model is optimised for. With none, it is optimised as for a session.
    pub format: Option<Format>,
    /// Whether the source lines are coloured.
    pub color: bool,
}

/// Optimises a copy whose ops all have names, with the options that `adjust` leaves.
pub(super) fn rehearse(
    model: &Model,
    format: Option<Format>,
    adjust: impl FnOnce(&mut Options),
) -> Result<(Graph, Report), Error> {
    let expressible = |graph: &Graph, node: &Node| {
        format.map_or(Ok(()), |format| format.inner().expressible(&model.library, graph, node, &model.envelope))
    };
    let purpose = match format {
        Some(_) => Purpose::File(&expressible),
        None if cfg!(feature = "llvm") => Purpose::Cpu(Cpu::chosen(None, Cpu::portable)?.rates()),
        None => Purpose::Cpu(Rates::NOTIONAL),
    };
    let mut options = model.passes.choices();
    adjust(&mut options);
    Ok(optimize(&model.library, nodes::named(&model.graph), &options, purpose, &mut |_, _| {})?)
}

/// Where a rule fires, and why it does not where it comes near.
pub fn explain(model: &Model, question: &Question) -> Result<String, Error> {
    let key = rule_named(&model.library, question.rule)?;
    let graph = nodes::named(&model.graph);
    let at = question.at.map(|name| nodes::find(&graph, name)).transpose()?;
    let at = at.and_then(|(graph, id)| graph[id].origin.name.clone());
    let (_, report) = rehearse(model, question.format, |options| options.watched = Some(key))?;

    let is_shown = |sighting: &&Sighting| match &at {
        Some(_) => sighting.place.as_ref().is_some_and(|place| place.name == at),
        None => !matches!(&sighting.outcome, Outcome::Missed(miss) if miss.progress == 0),
    };
    let (firings, misses): (Vec<_>, Vec<_>) =
        report.sightings.iter().filter(is_shown).partition(|sighting| matches!(sighting.outcome, Outcome::Fired));
    let limit = |most: usize| if question.all { usize::MAX } else { most };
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
        (false, _) => near_misses(&model.library, key, &misses, [MISSES, NODES].map(limit), question.color),
    };
    let saw_rule = |pass: &&PassReport| report.sightings.iter().any(|sighting| sighting.pass == pass.name);
    let stopped = report.passes.iter().filter(saw_rule).filter_map(|pass| Some((pass.name, pass.stopped?)));
    text.extend(stopped.unique().map(|(pass, budget)| format!("\n{}\n", budget_ended(&pass, budget))));
    Ok(text)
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
fn near_misses(
    library: &Library,
    key: ItemKey,
    misses: &[&Sighting],
    [most, most_nodes]: [usize; 2],
    color: bool,
) -> String {
    let mut groups: Vec<((Site, String), Vec<&Sighting>)> = vec![];
    for &sighting in misses {
        let cause = cause(library, key, sighting);
        match groups.iter_mut().find(|(other, _)| *other == cause) {
            Some((_, group)) => group.push(sighting),
            None => groups.push((cause, vec![sighting])),
        }
    }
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
        Outcome::NotExtracted(None) => "matched, but extraction chose something cheaper, or as cheap".into(),
        Outcome::NotExtracted(Some(Rejection { form, cost, chosen_cost })) => {
            format!("matched, but extraction chose a cost of {chosen_cost} over {cost} with `{form}`")
        }
        Outcome::Beaten(rule) => format!("matched, but `{rule}` fired there first"),
        Outcome::NothingNew => "matched, but added nothing: the e-graph had the result, or left the node out".into(),
        Outcome::Overtaken => format!("matched before the pass `{}`, but not when its own pass ran", sighting.pass),
    };
    let span = library.rule(key).map(|rule| rule.item.replacement.span).unwrap_or_default();
    (Site { item: key, span }, reason)
}
