//! Runs a pipeline.

use itertools::Itertools;
use rulec_dsl::ast::{self, Driver, Numerics};
use rulec_dsl::{ItemKey, Library, Namespace};
use rulec_ir::{Attr, Graph, Region};

use crate::error::{PassError, Result};
use crate::log::Log;
use crate::passes::{Action, Pass, Resolver};
use crate::report::{PassReport, Report};
use crate::rewrite::{rewrite, watch::Watch};
use crate::search::{cost::Objective, saturate::saturate, sizes::Sizes};
use crate::setting::{Options, Purpose, Setting};

/// Runs the chosen pipeline, with the user's unlisted rules before and after it. `observe` sees each pass's result.
pub fn optimize(
    library: &Library,
    graph: Graph,
    options: &Options,
    purpose: Purpose,
    observe: &mut dyn FnMut(&PassReport, &Graph),
) -> Result<(Graph, Report)> {
    let resolver = Resolver { library, options };
    let passes = resolver.pipeline(purpose)?;
    let sizes = Sizes::new(&graph, &options.typical)?;
    let mut log = Log { budget: options.budget, drawn: options.drawn.clone(), ..Log::default() };
    let read = resolver.while_reading()?;
    let all = || read.iter().chain(&passes);
    if let Some(key) = options.watched {
        let runs: Vec<_> = passes.iter().filter_map(|pass| pass.running(library, key)).collect();
        if all().all(|pass| pass.running(library, key).is_none()) {
            return Err(PassError::IdleRule { rule: key.name, why: why_idle(&resolver, key, all(), &log) });
        }
        log.watch = runs.first().map(|(_, rule)| Watch::new(rule.clone(), runs.len()));
    }
    let setting = Setting::new(library, purpose, &sizes, options.referee.as_deref());
    let upcoming = passes.iter().flat_map(Pass::keys).copied().collect();
    let (graph, mut report) =
        library.while_compiling(|_| upcoming, || run_passes(setting, graph, &passes, &mut log, observe))?;
    options.reading.add_to(&mut report, options.watched.map(|key| key.name));
    let fired = report.fired();
    for key in resolver.user_rules().filter(|key| !resolver.is_disabled(*key)) {
        if fired.iter().all(|(rule, _)| *rule != key.name) {
            let why = why_idle(&resolver, key, all(), &log);
            report.warnings.push(format!("the rule `{}` never fired: {why}", key.name));
        }
    }
    Ok((graph, report))
}

fn why_idle<'a>(resolver: &Resolver, key: ItemKey, mut passes: impl Iterator<Item = &'a Pass>, log: &Log) -> String {
    let library = resolver.library;
    let allowed = resolver.options.numerics;
    let driver = passes.find_map(|pass| pass.running(library, key)).map(|(driver, _)| driver);
    let see = format!("(see `rulec explain MODEL --rule {}`)", key.name);
    match (library.rule(key).map(|rule| rule.item.numerics), driver, log.misses.get(&key.name)) {
        _ if resolver.is_disabled(key) => "it is disabled".into(),
        (Some(Numerics::Lossy), None, _) if allowed < Numerics::Lossy => "it needs `--numerics lossy`".into(),
        (Some(Numerics::Rounding), None, _) if allowed == Numerics::Exact => "it needs `--numerics rounding`".into(),
        (_, None, _) => "the pipeline has no pass that lists it".into(),
        (_, _, Some(miss)) if miss.progress > 0 => {
            let source = library.source(miss.site.item, miss.site.span).split_whitespace().join(" ");
            format!("its nearest match stopped at `{source}`: {} {see}", miss.reason)
        }
        (_, Some(Driver::Saturate(_)), _) => {
            format!("it matched nothing, or nothing that extraction found cheaper {see}")
        }
        _ => format!("it matched nothing {see}"),
    }
}

pub fn run_passes(
    setting: Setting,
    mut graph: Graph,
    passes: &[Pass],
    log: &mut Log,
    observe: &mut dyn FnMut(&PassReport, &Graph),
) -> Result<(Graph, Report)> {
    let mut reports = vec![];
    for pass in passes {
        let before = graph.ops().count();
        log.pass = pass.name;
        if let Some(watch) = &mut log.watch {
            watch.enter(pass.name, pass.running(setting.library, watch.rule.key).map(|(driver, _)| driver));
        }
        graph = run_pass(setting, graph, pass, log)?;
        let done = PassReport {
            name: pass.name,
            fired: log.fired.drain(..).collect(),
            ops: (before, graph.ops().count()),
            cost: log.cost.take(),
            stopped: log.stopped.take(),
        };
        observe(&done, &graph);
        reports.push(done);
    }
    let sightings = log.watch.take().map(Watch::finish).unwrap_or_default();
    let warnings = log.remarks.drain(..).collect();
    let (steps, drawings) = (std::mem::take(&mut log.steps), std::mem::take(&mut log.drawings));
    Ok((graph, Report { passes: reports, warnings, steps, sightings, drawings, ..Report::default() }))
}

fn objective(library: &Library, pass: &Pass, written: ast::Objective) -> Result<Objective> {
    Ok(match written {
        ast::Objective::Nodes => Objective::Nodes,
        ast::Objective::Latency => Objective::Latency,
        ast::Objective::Bytes => Objective::Bytes,
        ast::Objective::Function(function) => {
            let key = pass.file.and_then(|file| library.resolve(file, Namespace::Callable, function.name));
            Objective::Function(key.ok_or(PassError::BrokenPass(pass.name))?)
        }
    })
}

fn run_pass(setting: Setting, mut graph: Graph, pass: &Pass, log: &mut Log) -> Result<Graph> {
    graph.prune();
    for node in graph.nodes.iter_mut().filter(|node| node.attrs.regions().next().is_some()) {
        for (name, region) in node.attrs.clone().regions() {
            let inner = run_pass(Setting { in_region: true, ..setting }, (*region.graph).clone(), pass, log)?;
            node.attrs.set(name, Attr::Region(Region { graph: inner.into(), captures: region.captures }));
        }
    }
    if log.steps_left() == 0 {
        return Ok(graph);
    }
    log.watch.iter_mut().for_each(|watch| watch.survey(setting, &graph));
    let rules = pass.rules(setting.library)?;
    match &pass.action {
        Action::Rules(..) if rules.is_empty() => Ok(graph),
        Action::Rules(Driver::Rewrite, ..) => rewrite(setting, graph, &rules, None, log),
        Action::Rules(Driver::Saturate(search), ..) => {
            let costs = setting.cost_model(objective(setting.library, pass, search.objective)?);
            let rules =
                rules.iter().flat_map(|rule| std::iter::once(rule).chain(&rule.reversed)).cloned().collect_vec();
            match log.is_greedy {
                true => {
                    rewrite(setting, graph, &rules, Some(&costs), log).and_then(|graph| costs.check().map(|()| graph))
                }
                false => saturate(setting, graph, rules, &costs, search.budget, log),
            }
        }
        Action::Builtin(run) => {
            log.step(None, None, 0);
            run(setting, graph, log)
        }
    }
}
