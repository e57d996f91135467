//! From a module to a typed graph. Calls are inlined, and each op gives way to the `onnx` ops of its body.

mod attribute;
mod control;
mod elements;
mod formula;
mod op;
mod scope;
mod sizes;

use itertools::Itertools;
use rulec_dsl::Library;
use rulec_ir::{Dim, Graph, Symbol};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Result;
use crate::stablehlo::fault::{Fault, fault};
use crate::stablehlo::syntax::{self, Attribute, Block, Function, Module, Operation, Ty};
use scope::{Importer, Item, Level, Rewrite};

/// How deep calls and regions may lie within each other.
const MAX_DEPTH: usize = 64;
/// A few small functions that call each other can expand to billions of operations.
const MAX_INLINED: usize = 1_000_000;

/// Types the module's entry function, and applies no rule. The graph means nothing where its facts fail.
pub fn import(library: &Library, text: &str) -> Result<Graph> {
    import_rewriting(library, text, &|_, _| Ok(None))
}

pub(super) fn import_rewriting(library: &Library, text: &str, rewrite: Rewrite) -> Result<Graph> {
    let read = || {
        let module = syntax::parse(text)?;
        let mut first = Importer::new(library, rewrite, &module, text, FxHashMap::default());
        let graph = first.main()?;
        // Only the module's assertions say which unknown sizes are one, and what it calls them.
        let sizes = first.named_sizes(&graph);
        if sizes.is_empty() { Ok(graph) } else { Importer::new(library, rewrite, &module, text, sizes).main() }
    };
    read().map_err(|fault: Fault| fault.locate(text))
}

impl<'m> Importer<'m> {
    fn new(
        library: &'m Library,
        rewrite: Rewrite<'m>,
        module: &'m Module,
        text: &str,
        input_sizes: FxHashMap<Symbol, Dim>,
    ) -> Importer<'m> {
        let lines: Vec<usize> = text.match_indices('\n').map(|(at, _)| at + 1).collect();
        Importer {
            library,
            rewrite,
            module,
            operations_left: MAX_INLINED + lines.len(),
            lines,
            input_sizes,
            size_names: FxHashMap::default(),
            levels: vec![Level::new(library, Graph::default())],
            scopes: vec![],
            calls: vec![],
            depth: 0,
        }
    }

    fn main(&mut self) -> Result<Graph, Fault> {
        let function = &self.module.functions[&self.module.entry];
        let (mut arguments, mut names) = (vec![], FxHashSet::default());
        for (position, argument) in function.body.arguments.iter().enumerate() {
            let given = function.argument_attributes.get(position).and_then(|attributes| attributes.get("rulec.name"));
            let own = given.and_then(Attribute::as_str).unwrap_or(&argument.name[1..]);
            let (leaves, mut parts) = (argument.ty.leaves(), vec![]);
            for (index, leaf) in leaves.iter().enumerate() {
                let name = numbered(own, index, leaves.len());
                if !names.insert(name.clone()) {
                    fault!(argument.at, "two inputs are both called `{name}`");
                }
                let ty = leaf.to_type(|axis| {
                    let symbol = Symbol::Named(format!("{name}_dim{axis}").as_str().into());
                    self.input_sizes.get(&symbol).cloned().unwrap_or(symbol.into())
                });
                let whole = self.graph_mut().add_input(name, ty.into());
                parts.extend(self.taken_apart(whole, argument.at)?);
            }
            arguments.push(self.item(&argument.ty, &parts));
        }
        let results = self.call(&self.module.entry, arguments, function.at)?;
        let names = result_names(function);
        for (result, name) in results.iter().zip(names) {
            let (leaves, mut parts) = (result.ty.leaves(), self.values([result]).into_iter());
            for (index, leaf) in leaves.iter().enumerate() {
                let whole = self.put_together(leaf, parts.by_ref().take(leaf.parts().len()).collect(), function.at)?;
                self.graph_mut().add_output(numbered(&name, index, leaves.len()), whole);
            }
        }
        let mut graph = std::mem::take(self.graph_mut());
        graph.prune();
        Ok(graph)
    }

    /// Better spellings for the inputs' sizes, from what importing has learnt.
    fn named_sizes(&self, graph: &Graph) -> FxHashMap<Symbol, Dim> {
        let symbols = graph.inputs.iter().flat_map(|input| input.declared.dims()).filter_map(Dim::as_symbol);
        let solved = |symbol: Symbol| graph.facts.simplify(&symbol.into());
        let names = self.size_names.iter().sorted().unique_by(|(_, name)| *name);
        let names: FxHashMap<Dim, Dim> = names.map(|(symbol, name)| (solved(*symbol), Dim::named(name))).collect();
        let better = |symbol| {
            let size = Some(solved(symbol)).filter(|size| size.as_symbol().is_some() || size.as_usize().is_some())?;
            let size = names.get(&size).filter(|_| size.as_symbol().is_some()).unwrap_or(&size);
            (*size != symbol.into()).then(|| (symbol, size.clone()))
        };
        symbols.filter_map(better).collect()
    }

    fn function(&self, name: &str, at: usize) -> Result<(&'m str, &'m Function<'m>), Fault> {
        match self.module.functions.get_key_value(name) {
            Some((name, function)) => Ok((name, function)),
            None => fault!(at, "the module has no function `@{name}`"),
        }
    }

    fn call(&mut self, name: &str, arguments: Vec<Item>, at: usize) -> Result<Vec<Item>, Fault> {
        let (name, function) = self.function(name, at)?;
        if self.calls.contains(&name) {
            fault!(at, "the function `@{name}` calls itself");
        }
        for (argument, attributes) in arguments.iter().zip(&function.argument_attributes) {
            if let Some(variable) = attributes.get("jax.global_constant").and_then(Attribute::as_str)
                && let Some([size]) = self.sizes_of(argument).as_deref()
                && let Some(symbol) = size.as_symbol().filter(|_| !variable.is_empty())
            {
                self.size_names.entry(symbol).or_insert(variable);
            }
        }
        let outer = std::mem::take(&mut self.scopes);
        self.calls.push(name);
        let results = self.block(&function.body, arguments, at)?;
        self.calls.pop();
        self.scopes = outer;
        self.conform(results, &function.results, &format!("the results of `@{name}`"), function.at)
    }

    /// Adds the operations of a block, and gives what it returns. `at` is where its arguments come from.
    fn block(&mut self, block: &'m Block, arguments: Vec<Item>, at: usize) -> Result<Vec<Item>, Fault> {
        let Some((last, operations)) = block.operations.split_last().filter(|(last, _)| last.is_return()) else {
            fault!(block.at, "this block does not end with a `return`");
        };
        if self.depth == MAX_DEPTH {
            fault!(at, Limit, "calls and regions are nested more than {MAX_DEPTH} deep here");
        }
        let Some(left) = self.operations_left.checked_sub(block.operations.len()) else {
            fault!(at, Limit, "the module's calls expand to more than {MAX_INLINED} operations");
        };
        (self.operations_left, self.depth) = (left, self.depth + 1);
        let types: Vec<Ty> = block.arguments.iter().map(|argument| argument.ty.clone()).collect();
        let arguments = self.conform(arguments, &types, "the arguments", at)?;
        self.scopes.push(FxHashMap::default());
        for (argument, item) in block.arguments.iter().zip(arguments) {
            self.define(argument.name, vec![item], argument.at)?;
        }
        for operation in operations {
            let results = self.operation(operation)?;
            let what = format!("the results of `{}`", operation.name);
            let mut results = self.conform(results, &operation.result_types, &what, operation.at)?.into_iter();
            for &(name, count) in &operation.results {
                self.define(name, results.by_ref().take(count).collect(), operation.at)?;
            }
        }
        let results = self.operands(last)?;
        self.scopes.pop();
        self.depth -= 1;
        Ok(results)
    }

    /// The operations that give a module its structure are handled here, and the others by the library.
    fn operation(&mut self, operation: &'m Operation) -> Result<Vec<Item>, Fault> {
        let (operands, at) = (self.operands(operation)?, operation.at);
        let symbol = |name: &str| match operation.get(name).and_then(Attribute::as_str) {
            Some(symbol) => Ok(symbol),
            None => fault!(at, "`{}` needs the attribute `{name}`", operation.name),
        };
        let joined = |parts| operation.result_types.first().map(|ty| Item { ty: ty.clone(), parts, sizes: None });
        Ok(match operation.name.as_str() {
            _ if operation.is_return() => fault!(at, "a `return` must come last in its block"),
            "func.call" => self.call(symbol("callee")?, operands, at)?,
            "stablehlo.composite" => self.call(symbol("decomposition")?, operands, at)?,
            "stablehlo.constant" | "chlo.constant" => vec![self.constant(operation)?],
            "stablehlo.optimization_barrier" => operands,
            "stablehlo.after_all" | "stablehlo.create_token" => joined(vec![]).into_iter().collect(),
            "stablehlo.tuple" => {
                joined(operands.into_iter().flat_map(|item| item.parts).collect()).into_iter().collect()
            }
            "stablehlo.get_tuple_element" => vec![tuple_element(operation, &operands)?],
            "stablehlo.if" | "stablehlo.case" => self.branch(operation, &operands)?,
            "stablehlo.while" => self.repeat(operation, operands)?,
            "stablehlo.custom_call" if symbol("call_target_name")? == "shape_assertion" => {
                self.assert_sizes(operation, &operands)?
            }
            _ => self.computation(operation, operands)?,
        })
    }

    /// What to call the nodes that stand for an operation. Names start again in each function, but lines do not.
    fn node_name(&self, operation: &Operation) -> String {
        let line = self.lines.partition_point(|&start| start <= operation.at) + 1;
        operation.results.first().map_or_else(|| format!("line{line}"), |(name, _)| format!("line{line}:{name}"))
    }
}

fn numbered(name: &str, index: usize, count: usize) -> String {
    if count == 1 { name.into() } else { format!("{name}_{index}") }
}

fn result_names(function: &Function) -> Vec<String> {
    let given = function.result_attributes.iter().filter_map(|attributes| attributes.get("jax.result_info")?.as_str());
    let given: Vec<String> = given.filter(|name| !name.is_empty()).unique().map(String::from).collect();
    let count = function.results.len();
    if given.len() == count { given } else { (0..count).map(|index| format!("output_{index}")).collect() }
}

fn tuple_element(operation: &Operation, operands: &[Item]) -> Result<Item, Fault> {
    let ([Item { ty: Ty::Tuple(types), parts, .. }], Some(&Attribute::Int(index))) = (operands, operation.get("index"))
    else {
        fault!(operation.at, "`{}` needs one tuple and an `index`", operation.name);
    };
    let Some((before, [ty, ..])) = usize::try_from(index).ok().and_then(|index| types.split_at_checked(index)) else {
        fault!(operation.at, "a tuple of {} has no element {index}", types.len());
    };
    let start: usize = before.iter().map(|ty| ty.parts().len()).sum();
    Ok(Item { ty: ty.clone(), parts: parts[start..start + ty.parts().len()].to_vec(), sizes: None })
}
