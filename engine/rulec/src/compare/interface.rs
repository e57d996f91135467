//! The inputs, sizes and outputs that two models share.
//!
//! ```text
//! first     (x: f32[batch, 8], gain: f32[] = 2) -> (y, z)
//! second    (input: f32[1, N])                  -> (z, out)
//! shared    (x: f32[1, 8])                      -> (y, z)     with batch == 1 and N == 8; `gain` is the constant 2
//! ```
//!
//! Each form of either model is [restated](Interface::restate) in these terms before it is compared.

use std::collections::BTreeMap;

use itertools::Itertools;
use rulec_dsl::{Builder, Library};
use rulec_formats::input_symbols;
use rulec_ir::{Atom, Attr, DType, Dim, Fact, Facts, Graph, Input, OpError, Region, Symbol, TensorType, Type};

pub const ORDINALS: [&str; 2] = ["first", "second"];

/// How often the models are typed at most, each time with what the time before has shown of their sizes.
const ROUNDS: usize = 3;

/// Why no input suits both models.
#[derive(Debug)]
pub enum Mismatch {
    Unpaired { what: &'static str, names: [Vec<String>; 2] },
    Types { name: String, types: Box<[Type; 2]> },
    Sizes(OpError),
}

impl std::fmt::Display for Mismatch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Mismatch::Unpaired { what, names: [first, second] } => {
                write!(f, "their {what} do not pair: ({}) and ({})", first.join(", "), second.join(", "))
            }
            Mismatch::Types { name, types } => write!(f, "the input `{name}` is {} and {}", types[0], types[1]),
            Mismatch::Sizes(error) => write!(f, "no sizes of the inputs suit both: {error}"),
        }
    }
}

/// How one model's names are put in the shared ones.
#[derive(Default)]
struct Side {
    symbols: BTreeMap<Symbol, Dim>,
    /// For each input, the shared one. With none, it has its default.
    inputs: Vec<Option<usize>>,
    /// Its outputs, in the shared order.
    outputs: Vec<usize>,
    /// Its symbols for which the other model declares a number.
    fixed: Vec<(String, usize)>,
}

pub struct Interface {
    /// It has only inputs, and the facts of both models.
    pub shared: Graph,
    sides: [Side; 2],
    pub conditions: Vec<String>,
}

impl Interface {
    pub fn of(graphs: [&Graph; 2]) -> Result<Interface, Mismatch> {
        let mut interface = Interface { shared: Graph::default(), sides: Default::default(), conditions: vec![] };
        for (side, graph) in interface.sides.iter_mut().zip(graphs) {
            side.inputs = vec![None; graph.inputs.len()];
        }
        for symbol in input_symbols(graphs[0]).into_iter().map(Symbol::given) {
            interface.sides[0].symbols.insert(symbol, symbol.into());
        }
        interface.pair_inputs(graphs)?;
        let names = graphs.map(|graph| graph.outputs.iter().map(|output| &*output.name).collect_vec());
        for pair in pair_names(&names).ok_or_else(|| unpaired("outputs", &names))? {
            let [Some(first), Some(second)] = pair else { return Err(unpaired("outputs", &names)) };
            interface.sides[0].outputs.push(first);
            interface.sides[1].outputs.push(second);
        }
        Ok(interface)
    }

    fn pair_inputs(&mut self, graphs: [&Graph; 2]) -> Result<(), Mismatch> {
        // An input with a default is a weight, unless the other model takes it in the same way, or needs it.
        let is_fed = |side: usize, input: &Input| {
            let takes = |other: &Input| other.default.is_none() || other.default == input.default;
            input.default.is_none()
                || graphs[1 - side].inputs.iter().any(|other| other.name == input.name && takes(other))
        };
        let fed = [0, 1].map(|side| graphs[side].inputs.iter().positions(|input| is_fed(side, input)).collect_vec());
        let names = [0, 1].map(|side| fed[side].iter().map(|&at| &*graphs[side].inputs[at].name).collect_vec());
        let pairs = pair_names(&names).ok_or_else(|| unpaired("inputs", &names))?;
        let pairs = pairs.iter().map(|pair| [0, 1].map(|side| pair[side].map(|at| fed[side][at]))).collect_vec();
        let inputs = |pair: &[Option<usize>; 2]| [0, 1].map(|side| pair[side].map(|at| &graphs[side].inputs[at]));
        let mut axes = vec![];
        for pair in &pairs {
            let [Some(first), Some(second)] = inputs(pair) else { continue };
            if !are_alike(&first.declared, &second.declared) {
                let types = [first.declared.clone(), second.declared.clone()].into();
                return Err(Mismatch::Types { name: first.name.to_string(), types });
            }
            axes.extend(first.declared.dims().iter().zip(second.declared.dims()).map(|(a, b)| [a, b]));
        }
        self.share_symbols(graphs[1], &axes)?;
        for pair in &pairs {
            let present = inputs(pair).into_iter().enumerate().filter_map(|(side, input)| Some((side, input?)));
            let present = present.collect_vec();
            let (side, typed) =
                present.iter().find(|(_, input)| input.declared.as_tensor().is_some()).unwrap_or(&present[0]);
            let declared = typed.declared.map_dims(&|dim| self.sides[*side].rename(dim));
            let position = self.shared.inputs.len();
            self.shared.add_input(present[0].1.name.clone(), declared.into());
            self.shared.inputs[position].default = present.iter().find_map(|(_, input)| input.default.clone());
            for (side, at) in self.sides.iter_mut().zip(pair) {
                at.iter().for_each(|&at| side.inputs[at] = Some(position));
            }
        }
        Ok(())
    }

    /// Names the second model's symbols after the first's, given the sizes that the two declare for each axis.
    fn share_symbols(&mut self, second: &Graph, axes: &[[&Dim; 2]]) -> Result<(), Mismatch> {
        for [first, second] in axes {
            let size = self.sides[0].rename(first);
            second.as_symbol().into_iter().for_each(|symbol| {
                self.sides[1].symbols.entry(symbol.given()).or_insert(size.clone());
            });
        }
        for symbol in input_symbols(second).into_iter().map(Symbol::given) {
            self.sides[1].symbols.entry(symbol).or_insert_with(|| Dim::named(&format!("{}'", name_of(symbol))));
        }
        for axis in axes {
            for side in [0, 1] {
                if let (Some(symbol), Some(size)) = (axis[side].as_symbol(), axis[1 - side].as_usize()) {
                    let name = name_of(symbol.given());
                    self.conditions.push(format!("only the {} needs `{name} == {size}`", ORDINALS[1 - side]));
                    self.sides[side].fixed.push((name, size));
                }
            }
            let [a, b] = [0, 1].map(|side| self.sides[side].rename(axis[side]));
            if !self.shared.facts.imply(&Fact::Equal(a.clone(), b.clone())) && a.as_int().or(b.as_int()).is_none() {
                self.conditions.push(format!("only the second needs `{a} == {b}`"));
            }
            self.shared.facts.assume(&Fact::Equal(a, b)).map_err(Mismatch::Sizes)?;
        }
        Ok(())
    }

    /// Fixes a symbol of either model. False if neither has it.
    pub fn fix(&mut self, name: &str, size: usize) -> Result<bool, OpError> {
        let symbol = Symbol::Named(name.into());
        let Some(dim) = self.sides.iter().find_map(|side| side.symbols.get(&symbol)) else { return Ok(false) };
        self.shared.facts.assume(&Fact::Equal(dim.clone(), size.into())).map(|()| true)
    }

    /// The symbols of a model that the other one has numbers for.
    pub fn fixed(&self, side: usize) -> Vec<(String, usize)> {
        self.sides[side].fixed.iter().unique().cloned().collect()
    }

    /// Takes in what each model asks of the sizes, none of which is 0, and gives both restated.
    pub fn settle(&mut self, libraries: [&Library; 2], graphs: [&Graph; 2]) -> Result<[Graph; 2], OpError> {
        for size in input_symbols(&self.shared).into_iter().map(Dim::from) {
            if self.shared.facts.simplify(&size) == size {
                self.shared.facts.assume(&Fact::AtMost(Dim::ONE, size))?;
            }
        }
        let mut round = 0;
        loop {
            let own = |side: usize| {
                let mut facts = self.shared.facts.clone();
                let rename = |dim: &Dim| self.sides[side].rename(dim);
                lasting(&graphs[side].facts).try_for_each(|fact| facts.assume(&fact.map_dims(&rename)))?;
                self.retype(side, libraries[side], graphs[side], facts, true)
            };
            let restated = [own(0)?, own(1)?];
            let known = self.shared.facts.iter().count();
            for side in [0, 1] {
                for fact in lasting(&restated[side].facts) {
                    if round == 0 && !restated[1 - side].facts.imply(fact) {
                        self.conditions.push(format!("only the {} needs `{fact}`", ORDINALS[side]));
                    }
                    self.shared.facts.assume(fact)?;
                }
            }
            round += 1;
            if round == ROUNDS || self.shared.facts.iter().count() == known {
                self.conditions = self.conditions.drain(..).unique().collect();
                return Ok(restated);
            }
        }
    }

    /// A form of one of the models, with the shared inputs, symbols and facts, and its outputs in the shared order.
    pub fn restate(&self, side: usize, library: &Library, form: &Graph) -> Result<Graph, OpError> {
        self.retype(side, library, form, self.shared.facts.clone(), false)
    }

    fn retype(
        &self,
        side: usize,
        library: &Library,
        form: &Graph,
        facts: Facts,
        assuming: bool,
    ) -> Result<Graph, OpError> {
        let side = &self.sides[side];
        let mut builder = Builder::new(library, Graph { facts, ..Graph::default() });
        builder.assuming = assuming;
        for (position, shared) in self.shared.inputs.iter().enumerate() {
            let own = side.inputs.iter().position(|input| *input == Some(position));
            let declared = match (&shared.declared, own.and_then(|own| form.inputs[own].declared.dtype())) {
                (Type::Tensor(ty), Some(dtype)) => TensorType { dtype, ..ty.clone() }.into(),
                (Type::Unranked(_), Some(dtype)) => Type::Unranked(dtype),
                (other, _) => other.clone(),
            };
            builder.graph.add_input(shared.name.clone(), declared.into());
        }
        let arguments = form.inputs.iter().zip(&side.inputs).map(|(input, shared)| match shared {
            Some(position) => builder.graph.inputs[*position].value,
            None => {
                let value = builder.graph.add_constant(input.default.clone().expect("it is fed unless it has one"));
                builder.graph.nodes[value.node.index()].origin.results = vec![input.name.clone()];
                value
            }
        });
        let arguments = arguments.collect_vec();
        let outputs = builder.inline_with(&side.renamed(form), &arguments, |builder, node| {
            let place = node.describe();
            let id = builder.copy(node).map_err(|failure| failure.error.at(place))?;
            Ok(builder.graph.results(id))
        })?;
        side.outputs.iter().for_each(|&at| builder.graph.add_output(form.outputs[at].name.clone(), outputs[at]));
        builder.graph.prune();
        Ok(builder.graph)
    }
}

impl Side {
    fn rename(&self, dim: &Dim) -> Dim {
        dim.substitute(&|atom| match atom {
            Atom::Symbol(symbol @ Symbol::Named(_)) => self.symbols.get(&symbol.given()).cloned(),
            _ => None,
        })
    }

    /// With the types inside its regions too.
    fn renamed(&self, graph: &Graph) -> Graph {
        let mut copy = graph.map_dims(&|dim| self.rename(dim));
        for (node, source) in copy.nodes.iter_mut().zip(&graph.nodes) {
            for (name, region) in source.attrs.regions() {
                node.attrs.set(name, Attr::Region(Region { graph: self.renamed(&region.graph).into(), ..*region }));
            }
        }
        copy
    }
}

fn name_of(symbol: Symbol) -> String {
    if let Symbol::Named(name) = symbol { name.to_string() } else { symbol.to_string() }
}

/// The facts that speak only of the inputs' sizes.
fn lasting(facts: &Facts) -> impl Iterator<Item = &Fact> {
    facts.iter().filter(|fact| !fact.dims().iter().any(|dim| dim.has_fresh_symbol()))
}

/// Whether one value can be given to both, if need be with a cast among floats or among integers.
fn are_alike(a: &Type, b: &Type) -> bool {
    let casts = |(a, b): (DType, DType)| a == b || (a.is_float() && b.is_float()) || (a.is_int() && b.is_int());
    match (a, b) {
        (Type::Sequence(a), Type::Sequence(b)) | (Type::Optional(a), Type::Optional(b)) => {
            a.dtype() == b.dtype() && are_alike(a, b)
        }
        (Type::Tensor(a), Type::Tensor(b)) if a.rank() != b.rank() => false,
        _ => a == b || a.dtype().zip(b.dtype()).is_some_and(casts),
    }
}

fn unpaired(what: &'static str, names: &[Vec<&str>; 2]) -> Mismatch {
    let shown = |name: &&str| if name.is_empty() { "_".into() } else { name.to_string() };
    Mismatch::Unpaired { what, names: names.each_ref().map(|names| names.iter().map(shown).collect()) }
}

/// Equal names pair, and the rest by position. What only one side has more stands alone. `None` if that is unclear.
fn pair_names([first, second]: &[Vec<&str>; 2]) -> Option<Vec<[Option<usize>; 2]>> {
    let mut left: Vec<usize> = (0..second.len()).collect();
    let mut take = |name: &str| Some(left.remove(left.iter().position(|&at| !name.is_empty() && second[at] == name)?));
    let by_name = first.iter().map(|name| take(name)).collect_vec();
    let open = by_name.iter().filter(|partner| partner.is_none()).count();
    if open != left.len() && open > 0 && !left.is_empty() {
        return None;
    }
    let mut left = left.into_iter();
    let pairs = by_name.into_iter().enumerate().map(|(at, partner)| [Some(at), partner.or_else(|| left.next())]);
    let mut pairs = pairs.collect_vec();
    pairs.extend(left.map(|at| [None, Some(at)]));
    Some(pairs)
}
