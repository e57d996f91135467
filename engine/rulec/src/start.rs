//! The start of a session: from the compile cache, or by optimising and compiling.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use itertools::Itertools;
use rulec_codegen::llvm_version;
use rulec_ir::Rates;
use rulec_optimize::{Purpose, Separated, has_variables, separate};
use rulec_session::{Placement, Prepared, Programs, Settings, Variables, with_deep_stack};

use crate::cache::{Cache, Held, Key, Store, detach, digest};
use crate::model::with_windowed_weights;
use crate::namesakes::Namesakes;
use crate::passes::Passes;
use crate::report::count_ops;
use crate::{Device, Error, Jit, Model, Options, Report, Session, SessionOptions};

/// The part of the standard pipelines that must see the variables, before a session takes them over.
const SETTLING: &str = "settle_variables";

impl Model {
    /// Optimises and compiles the model for a device. Parts that depend on data are compiled as runs reach them.
    pub fn session(&self, options: &SessionOptions) -> Result<Session, Error> {
        let session = with_deep_stack(|| match has_variables(&self.library, &self.graph) {
            true => self.start_with_variables(options),
            false => self.start(options, None),
        })?;
        let ports = crate::port::ports(session.inner.graph(), &self.envelope);
        Ok(Session { ports, namesakes: Namesakes::of(self, options), ..session })
    }

    /// A session that keeps its [code](Session::code). It starts from `code` if that is for this model and machine.
    #[doc(hidden)]
    pub fn portable_session(mut self, options: &SessionOptions, code: HashMap<u128, Bytes>) -> Result<Session, Error> {
        let held = self.held.insert(Held::new(code)).clone();
        Ok(Session { held, ..self.session(options)? })
    }

    /// The model with its variables as inputs and outputs, and what that took.
    pub(crate) fn settle(&self, options: &SessionOptions) -> Result<(Separated, Report), Error> {
        let (library, chosen) = (&self.library, &self.passes.options);
        let (graph, settled) = if options.device == Device::Reference || chosen.pipeline.as_deref() == Some("none") {
            (self.graph.clone(), Report { ops_before: count_ops(&self.graph), ..Report::default() })
        } else {
            let options = Options { pipeline: Some(SETTLING.into()), dump: None, ..chosen.clone() };
            Passes::new(options, vec![]).run(library, self.graph.clone(), Purpose::Cpu(Rates::NOTIONAL))?
        };
        Ok((separate(library, &graph)?, settled))
    }

    fn start_with_variables(&self, options: &SessionOptions) -> Result<Session, Error> {
        let (separated, settled) = self.settle(options)?;
        self.unverified.verify_all(&separated.restored().collect::<Vec<_>>())?;
        let unverified = self.unverified.clone();
        let verify = Box::new(move |name: &str| unverified.verify(name).map_err(Error::outside));
        // The runs draw from the seed itself.
        let (variables, graph) = Variables::open(&self.library, separated, verify, !options.chosen_seed())?;
        let mut session = self.with_graph(graph).start(options, Some(settled))?;
        session.inner.set_variables(variables);
        Ok(session)
    }

    /// `earlier` is what passes have done to the model already.
    fn start(&self, options: &SessionOptions, earlier: Option<Report>) -> Result<Session, Error> {
        let (library, graph) = (self.library.clone(), self.graph.clone());
        let settings = Settings { seed: options.chosen_seed(), requires_facts: self.requires_facts };
        if options.device == Device::Reference {
            return Ok(Session::around(rulec_session::Session::reference(library, graph, settings)?));
        }
        let cache = options.cache.as_deref().map(Cache::at).transpose()?;
        let store = Store { cache, held: self.held.clone(), files: self.files.clone() };
        let passes = self.passes.for_programs(&library, &graph)?;
        let placement = options.placement(&self.passes.options, passes, Box::new(store.clone()))?;
        let slot = self.slot_in(store, &placement)?;
        // A dump needs the passes to run.
        let readable = slot.as_ref().filter(|_| self.passes.options.dump.is_none());
        let found = readable.and_then(|slot| {
            [slot.key, slot.checked].into_iter().dedup().find_map(|key| slot.store.get(key, &slot.weights))
        });
        // Loading a whole model from the cache is quicker than evaluating it.
        let is_lazy = options.jit == Jit::Lazy && !matches!(found, Some((Prepared::Whole(_), _)));
        let (cached, report, threads) = (found.is_some(), Arc::new(OnceLock::new()), options.thread_count());
        let start =
            Start { model: self.with_graph(graph.clone()), placement, threads, earlier, report: report.clone() };
        let inner = match is_lazy {
            true => rulec_session::Session::lazy(
                library,
                graph,
                || start.finish(found, slot).map_err(Error::outside),
                settings,
            )?,
            false => rulec_session::Session::compiled(library, graph, start.finish(found, slot)?, settings),
        };
        Ok(Session { report, cached, ..Session::around(inner) })
    }

    /// The key goes by the graph that was read, so it covers external data, and files of any format.
    fn slot_in(&self, store: Store, placement: &Placement) -> Result<Option<Slot>, Error> {
        // This opens the device, whose absence must be known before a lazy session answers.
        let target = (placement.devices.target()?, llvm_version());
        if store.is_nowhere() {
            return Ok(None);
        }
        let (graph, weights) = detach(&self.graph)?;
        let contents = (digest::of_bytes(&graph), digest::of_blocks(&weights, &self.files), self.requires_facts);
        // The contents of these files are covered, wherever they lie.
        let chosen = &self.passes.options;
        let options = Options { rules: vec![], restore: None, dump: None, test_cache: None, ..chosen.clone() };
        let placing = (&placement.policy, &placement.replicas, placement.devices.plugins());
        let [checked, unchecked] = [false, true].map(|no_verify| {
            let options = Options { no_verify, are_rules_tested: false, ..options.clone() };
            Key::new("session", (contents, digest::rule_files(&self.library), options, &placing, &target))
        });
        let key = if chosen.no_verify && !chosen.rules.is_empty() { unchecked } else { checked };
        Ok(Some(Slot { store, key, checked, weights }))
    }
}

/// A model's place in the cache.
struct Slot {
    store: Store,
    key: Key,
    /// That of code whose rules were checked where they fired. It also serves a session that asks for no check.
    checked: Key,
    /// The model's weights, which its entry refers to.
    weights: Vec<Bytes>,
}

/// All that it takes to make a session's programs, on any thread.
struct Start {
    model: Model,
    placement: Placement,
    threads: usize,
    /// What happened to the model before, and where the whole report goes.
    earlier: Option<Report>,
    report: Arc<OnceLock<Report>>,
}

impl Start {
    fn finish(self, found: Option<(Prepared, Report)>, slot: Option<Slot>) -> Result<Programs, Error> {
        let is_cached = found.is_some();
        let (prepared, report) = found.map_or_else(|| self.prepare(slot), Ok)?;
        let Start { model, placement, threads, earlier, .. } = self;
        let _ = self.report.set(match earlier {
            Some(earlier) => earlier.followed_by(report),
            None => report,
        });
        Ok(Programs::new(&model.library, (prepared, is_cached), placement, threads)?)
    }

    fn prepare(&self, slot: Option<Slot>) -> Result<(Prepared, Report), Error> {
        let Start { model: Model { library, graph, passes, files, .. }, placement, .. } = self;
        let (optimized, mut report) =
            passes.run(library, with_windowed_weights(graph.clone(), files)?, placement.purpose())?;
        report.warnings.extend(placement.warnings(library, &optimized));
        let prepared = Prepared::new(library, graph, optimized, placement)?;
        report.add_firings(&placement.devices.passes);
        if let Some(Err(error)) = slot.map(|slot| slot.store.put(slot.key, &(&prepared, &report), &slot.weights)) {
            report.warnings.push(format!("the compiled model was not cached: {error}"));
        }
        Ok((prepared, report))
    }
}
