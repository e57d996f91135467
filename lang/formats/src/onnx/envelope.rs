//! The parts of a model that its graph does not hold.

use bytes::Bytes;
use indexmap::IndexMap;
use rulec_ir::{Name, refuse};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::onnx::domain::canonical;
use crate::onnx::{Description, Dimension, Initializer, Model, Opset, ValueInfo, ValueType};
use crate::{Error, Result};

/// A model is read from any opset, but not converted to one in which ops do not broadcast.
const OLDEST_TARGET: u32 = 7;
const NEWEST_OPSET: u32 = 29;
/// The newest that ONNX Runtime 1.32 loads.
const FRESH_OPSET: u32 = 28;
/// For the nodes that rules add to a model that imports only other domains.
const UNSTATED_OPSET: u32 = 13;

/// From this version of the format on, an initializer need not be an input, and one that is can be overridden.
pub(crate) const IR_WITH_DEFAULTS: i64 = 4;
pub(crate) const IR_WITH_FUNCTIONS: i64 = 8;

/// Each version of the format, with the first opset that was released with it.
const IR_VERSIONS: [(i64, u32); 11] =
    [(4, 9), (5, 10), (6, 11), (7, 12), (8, 15), (9, 19), (10, 21), (11, 23), (12, 24), (13, 25), (14, 28)];

/// How a model spells an op that the library does not declare.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct UnknownOp {
    pub domain: String,
    pub op_type: String,
    pub overload: String,
}

/// All that export needs besides the graph.
#[derive(Clone, Debug)]
pub struct Envelope {
    pub(crate) ir_version: i64,
    pub(crate) opsets: Vec<Opset>,
    opset: u32,
    pub(crate) source_opset: u32,
    pub(crate) metadata: Bytes,
    pub(crate) graph_name: String,
    pub(crate) graph_metadata: Bytes,
    pub(crate) inputs: Vec<ValueInfo>,
    pub(crate) outputs: Vec<ValueInfo>,
    /// The constants among `inputs`, in a model from before [`IR_WITH_DEFAULTS`].
    pub(crate) listed_constants: IndexMap<String, Initializer>,
    /// The declared ops of the source model, which whatever runs it must therefore know.
    pub(crate) used_ops: FxHashSet<Name>,
    /// Those of them that it has in a form which ONNX forbids, such as on another dtype.
    pub(crate) irregular_ops: FxHashSet<Name>,
    /// Whether it has any, which were made dense.
    pub(crate) has_sparse_tensors: bool,
    /// Why each node of a declared op that was kept as an unknown one could not be typed.
    pub(crate) passed_through: Vec<String>,
    pub(crate) unknown_ops: FxHashMap<Name, UnknownOp>,
}

impl Envelope {
    /// For a graph that was not read from ONNX.
    pub fn fresh() -> Envelope {
        let opsets = vec![Opset { domain: String::new(), version: FRESH_OPSET.into() }];
        Envelope::around(&Model { ir_version: ir_version_for(FRESH_OPSET), opsets, ..Model::default() }, FRESH_OPSET)
    }

    pub(crate) fn of(model: &Model) -> Result<Envelope> {
        let opset = match version_in(&model.opsets, "") {
            Some(version) => supported_opset(version)?,
            None if model.opsets.is_empty() => supported_opset(1)?,
            None => UNSTATED_OPSET,
        };
        Ok(Envelope::around(model, opset))
    }

    fn around(model: &Model, opset: u32) -> Envelope {
        let graph = &model.graph;
        let inputs: FxHashSet<&str> = graph.inputs.iter().map(|input| &*input.name).collect();
        let is_listed = |tensor: &&Initializer| model.ir_version < IR_WITH_DEFAULTS && inputs.contains(&*tensor.name);
        let listed = graph.initializers.iter().filter(is_listed);
        Envelope {
            ir_version: model.ir_version,
            opsets: model.opsets.clone(),
            opset,
            source_opset: opset,
            metadata: model.metadata.clone(),
            graph_name: if graph.name.is_empty() { "main".into() } else { graph.name.clone() },
            graph_metadata: graph.metadata.clone(),
            inputs: graph.inputs.clone(),
            outputs: graph.outputs.clone(),
            listed_constants: listed.map(|tensor| (tensor.name.clone(), tensor.clone())).collect(),
            used_ops: FxHashSet::default(),
            irregular_ops: FxHashSet::default(),
            has_sparse_tensors: graph.had_sparse_initializers,
            passed_through: vec![],
            unknown_ops: FxHashMap::default(),
        }
    }

    pub fn description(&self) -> Description {
        Description::of(&self.metadata, &self.graph_name, &self.graph_metadata)
    }

    /// Of an input or an output that is a tensor of known rank.
    pub fn declared_shape(&self, name: &str) -> Option<&[Dimension]> {
        match &self.inputs.iter().chain(&self.outputs).find(|info| info.name == name)?.ty {
            ValueType::Tensor { shape, .. } => shape.as_deref(),
            _ => None,
        }
    }

    /// A line for each node that has an option which the library lacks, and so is left as it is and cannot run.
    pub fn passed_through(&self) -> &[String] {
        &self.passed_through
    }

    /// The version of the standard domain.
    pub fn opset(&self) -> u32 {
        self.opset
    }

    /// Makes export write another version of the standard domain.
    pub fn set_opset(&mut self, opset: u32) -> Result<()> {
        if opset != self.source_opset && !(OLDEST_TARGET..=NEWEST_OPSET).contains(&opset) {
            refuse!(
                Error::Argument,
                "opset {opset} is not supported, only opsets {OLDEST_TARGET} to {NEWEST_OPSET} are"
            );
        }
        self.opset = opset;
        self.import_domain("", opset);
        for import in self.opsets.iter_mut().filter(|import| canonical(&import.domain).is_empty()) {
            import.version = opset.into();
        }
        // A newer format would turn these constants into inputs that a caller may override.
        if self.listed_constants.is_empty() {
            self.ir_version = self.ir_version.max(ir_version_for(opset));
        }
        Ok(())
    }

    pub(crate) fn version(&self, domain: &str) -> u32 {
        match canonical(domain) {
            "" => self.opset,
            other => version_in(&self.opsets, other).and_then(|version| version.try_into().ok()).unwrap_or(1),
        }
    }

    /// Does nothing if the domain is imported already.
    pub(crate) fn import_domain(&mut self, domain: &str, version: u32) {
        if version_in(&self.opsets, domain).is_none() {
            self.opsets.push(Opset { domain: domain.into(), version: version.into() });
        }
    }
}

pub(crate) fn version_in(opsets: &[Opset], domain: &str) -> Option<i64> {
    opsets.iter().filter(|opset| canonical(&opset.domain) == canonical(domain)).map(|opset| opset.version).max()
}

pub(crate) fn supported_opset(version: i64) -> Result<u32> {
    match u32::try_from(version) {
        Ok(opset @ 1..=NEWEST_OPSET) => Ok(opset),
        _ => refuse!(Error::Unsupported, "opset {version} is not supported, only opsets 1 to {NEWEST_OPSET} are"),
    }
}

fn ir_version_for(opset: u32) -> i64 {
    IR_VERSIONS.iter().rev().find(|(_, first)| *first <= opset).map_or(3, |(version, _)| *version)
}
