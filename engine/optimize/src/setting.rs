//! What the caller chooses, and what the passes see of it.

use std::sync::Arc;

use rulec_dsl::ast::Numerics;
use rulec_dsl::{File, ItemKey, Library};
use rulec_ir::{Facts, Rates};
use rulec_rules::{Context, Expressible, Referee};

use crate::lower::HasKernel;
use crate::report::Reading;
use crate::search::cost::{CostModel, Objective};
use crate::search::sizes::Sizes;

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
    /// Stop after this many of [`crate::Report::steps`].
    pub budget: Option<usize>,
    /// The rule to report [`crate::Report::sightings`] of. It is an error if the pipeline does not run it.
    pub watched: Option<ItemKey>,
    /// The name of the node whose segments to report [`crate::Report::drawings`] of.
    pub drawn: Option<Arc<str>>,
    /// What rules did while the model was read, which the report starts with.
    pub reading: Reading,
    /// Sees each match before it is applied, and may stop the pipeline.
    pub referee: Option<Arc<dyn Referee>>,
}

/// What the result is for.
#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    Cpu(Rates),
    Gpu(Rates),
    File(Expressible<'a>),
}

/// What every pass works with.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub library: &'a Library,
    pub purpose: Purpose<'a>,
    pub sizes: &'a Sizes,
    pub in_region: bool,
    pub referee: Option<&'a dyn Referee>,
    pub has_kernel: HasKernel,
}

impl<'a> Setting<'a> {
    /// With no back end at hand, every core op is taken to have a kernel.
    pub fn new(library: &'a Library, purpose: Purpose<'a>, sizes: &'a Sizes, referee: Option<&'a dyn Referee>) -> Self {
        Setting { library, purpose, sizes, in_region: false, referee, has_kernel: |_, _| true }
    }

    pub fn context(&self, facts: &'a Facts) -> Context<'a> {
        let expressible = if let Purpose::File(expressible) = self.purpose { Some(expressible) } else { None };
        Context {
            library: self.library,
            facts,
            expressible,
            typical: Some(self.sizes.bindings()),
            referee: self.referee,
        }
    }

    pub fn cost_model(&self, objective: Objective) -> CostModel<'a> {
        let rates = if let Purpose::Cpu(rates) | Purpose::Gpu(rates) = self.purpose { rates } else { Rates::NOTIONAL };
        CostModel::new(self.library, self.sizes, objective, rates)
    }
}
