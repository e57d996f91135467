//! Runs a pipeline.

use rulec_dsl::ast::{Driver, Numerics};
use rulec_dsl::{File, ItemKey, Library};
use rulec_ir::{Attr, Graph, Name, OpError, Region, refuse};
use rulec_rules::Expressible;

use crate::cost::Sizes;
use crate::plan::{Action, Pass, Planner};
use crate::report::{Log, PassReport, Report};
use crate::trace::Trace;
use crate::watch::Watch;
use crate::{captures, duplicates, expand, fold, initializers, positive, replicate, rewrite, saturate};

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// By default `portable` for a file and `native` or `gpu` for a device. `none` runs only the user's unlisted rules.
    pub pipeline: Option<String>,
    /// The loosest class of rule that may run.
    pub numerics: Numerics,
    pub disabled: Vec<String>,
    /// The files whose unlisted rules are applied.
    pub user_files: Vec<File>,
    /// The size that costs take for a symbol.
    pub typical: Vec<(String, usize)>,
    /// Stop after this many of [`Report::steps`].
    pub budget: Option<usize>,
    /// The rule to report [`Report::sightings`] of. It is an error if the pipeline does not run it.
    pub watched: Option<ItemKey>,
}

/// What the result is for.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    Device,
    /// A device too, with other costs.
    Gpu,
    File(Expressible<'a>),
}

/// What every pass works with.
#[derive(Clone, Copy)]
pub(crate) struct Setting<'a> {
    pub library: &'a Library,
    pub target: Target<'a>,
    pub sizes: &'a Sizes,
    pub in_region: bool,
}

impl<'a> Setting<'a> {
    pub fn context(&self, facts: &'a rulec_ir::Facts) -> rulec_rules::Context<'a> {
        let expressible = if let Target::File(expressible) = self.target { Some(expressible) } else { None };
        rulec_rules::Context { library: self.library, facts, expressible }
    }
}

/// Runs the chosen pipeline, with the user's unlisted rules before and after it. `observe` sees each pass's result.
pub fn optimize(
    library: &Library,
    mut graph: Graph,
    options: &Options,
    target: Target,
    observe: &mut dyn FnMut(&PassReport, &Graph),
) -> Result<(Graph, Report), OpError> {
    let planner = Planner { library, options };
    planner.check_disabled()?;
    let mut passes: Vec<Pass> = planner.unlisted()?.into_iter().collect();
    let name = options.pipeline.as_deref().unwrap_or(match target {
        Target::Device => "native",
        Target::Gpu => "gpu",
        Target::File(_) => "portable",
    });
    if name != "none" {
        planner.expand(None, name.into(), &mut passes, 0)?;
        passes.extend(planner.unlisted()?);
    }
    // What is assumed for the rules' sake is no requirement of the result, in which each op states its own.
    let implied =
        (matches!(target, Target::File(_)) && options.numerics != Numerics::Exact).then(|| graph.facts.clone());
    if implied.is_some() {
        positive::assume_positive_sizes(&mut graph);
    }
    let sizes = Sizes::new(&graph, &options.typical)?;
    let mut log = Log { trace: Trace::new(options.budget), ..Log::default() };
    if let Some(key) = options.watched {
        log.watch = Watch::new(key, &passes);
        if log.watch.is_none() {
            refuse!("the rule `{}` does not run: {}", key.name, why_idle(&planner, key, &passes, &log));
        }
    }
    let setting = Setting { library, target, sizes: &sizes, in_region: false };
    let (mut graph, mut report, log) = run_passes(setting, graph, &passes, log, observe)?;
    graph.facts = implied.unwrap_or(graph.facts);
    let fired = report.fired();
    let idle = planner.user_rules().filter(|key| {
        fired.iter().all(|(rule, _)| *rule != key.name) && !options.disabled.contains(&key.name.to_string())
    });
    report.warnings.extend(
        idle.map(|key| format!("the rule `{}` never fired: {}", key.name, why_idle(&planner, key, &passes, &log))),
    );
    Ok((graph, report))
}

fn why_idle(planner: &Planner, key: ItemKey, passes: &[Pass], log: &Log) -> String {
    let library = planner.library;
    let driver = passes.iter().find_map(|pass| pass.running(key)).map(|(driver, _)| driver);
    let see = format!("(see `rulec explain MODEL --rule {}`)", key.name);
    match (library.rule(key).map(|rule| rule.item.numerics), driver, log.misses.get(&key.name)) {
        _ if planner.options.disabled.iter().any(|name| key.name == *name) => "it is disabled".into(),
        (Some(Numerics::Lossy), None, _) if planner.options.numerics < Numerics::Lossy => {
            "it needs `--numerics lossy`".into()
        }
        (Some(Numerics::Rounding), None, _) if planner.options.numerics == Numerics::Exact => {
            "it needs `--numerics rounding`".into()
        }
        (_, None, _) => "the pipeline has no pass that lists it".into(),
        (_, _, Some(miss)) if miss.progress > 0 => {
            let source =
                library.source(miss.site.item, miss.site.span).split_whitespace().collect::<Vec<_>>().join(" ");
            format!("its nearest match stopped at `{source}`: {} {see}", miss.reason)
        }
        (_, Some(Driver::Saturate(_)), _) => {
            format!("it matched nothing, or nothing that extraction found cheaper {see}")
        }
        _ => format!("it matched nothing {see}"),
    }
}

pub(crate) fn run_passes(
    setting: Setting,
    mut graph: Graph,
    passes: &[Pass],
    mut log: Log,
    observe: &mut dyn FnMut(&PassReport, &Graph),
) -> Result<(Graph, Report, Log), OpError> {
    let mut report = Report::default();
    for pass in passes {
        let before = graph.ops().count();
        log.trace.pass = pass.name;
        log.watch.iter_mut().for_each(|watch| watch.enter(pass));
        graph = run_pass(setting, graph, pass, &mut log)?;
        let fired: Vec<(Name, usize)> = log.fired.drain(..).collect();
        let done = PassReport {
            name: pass.name,
            fired,
            ops: (before, graph.ops().count()),
            cost: log.cost.take(),
            stopped: log.stopped.take(),
        };
        observe(&done, &graph);
        report.passes.push(done);
    }
    report.warnings.extend(log.remarks.drain(..));
    report.steps = std::mem::take(&mut log.trace.steps);
    report.sightings = log.watch.take().map(Watch::finish).unwrap_or_default();
    Ok((graph, report, log))
}

fn run_pass(setting: Setting, mut graph: Graph, pass: &Pass, log: &mut Log) -> Result<Graph, OpError> {
    graph.prune();
    for node in graph.nodes.iter_mut().filter(|node| node.attrs.regions().next().is_some()) {
        for (name, region) in node.attrs.clone().regions() {
            let inner = run_pass(Setting { in_region: true, ..setting }, (*region.graph).clone(), pass, log)?;
            node.attrs.set(name, Attr::Region(Region { graph: inner.into(), captures: region.captures }));
        }
    }
    if log.trace.left() == 0 {
        return Ok(graph);
    }
    log.watch.iter_mut().for_each(|watch| watch.survey(setting, pass, &graph));
    if !matches!(pass.action, Action::Rules(..)) {
        log.trace.step(None, None, 0);
    }
    match &pass.action {
        Action::Rules(_, rules) if rules.is_empty() => Ok(graph),
        Action::Rules(Driver::Rewrite, rules) => rewrite::rewrite(setting, graph, rules, log),
        Action::Rules(Driver::Saturate(objective), rules) => saturate::saturate(setting, graph, rules, *objective, log),
        Action::ExpandTensorFlow => Ok(expand::expand_tensorflow(setting.library, graph)),
        Action::RemoveDeadInitializers => Ok(initializers::remove_dead_initializers(setting, graph, log)),
        // Retyping renumbers data-dependent sizes, which a region shares with the graph around it.
        Action::ExpandReplicas if setting.in_region => Ok(graph),
        Action::ExpandReplicas => replicate::expand_replicas(setting.library, graph),
        Action::FoldConstants => Ok(fold::fold_constants(setting, graph)),
        Action::MergeDuplicates => Ok(duplicates::merge_duplicates(setting.library, graph)),
        Action::SinkConstants => Ok(captures::sink_constants(graph)),
    }
}
