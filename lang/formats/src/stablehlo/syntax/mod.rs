//! MLIR's text, as untyped operations in their generic form.

mod attribute;
mod cursor;
mod dense;
mod operation;
mod pretty;
mod types;

use rulec_ir::Tensor;
use rustc_hash::FxHashMap;

pub use operation::parse;
pub use types::{Quantization, Ty, element_name};

pub struct Module<'t> {
    pub functions: FxHashMap<String, Function<'t>>,
    pub entry: String,
}

pub struct Function<'t> {
    pub at: usize,
    pub body: Block<'t>,
    pub results: Vec<Ty>,
    /// A dictionary for each argument and each result, or none.
    pub argument_attributes: Vec<Attribute<'t>>,
    pub result_attributes: Vec<Attribute<'t>>,
}

/// A region. StableHLO's all have one block.
#[derive(Default)]
pub struct Block<'t> {
    pub at: usize,
    pub arguments: Vec<Argument<'t>>,
    pub operations: Vec<Operation<'t>>,
}

#[derive(Clone)]
pub struct Argument<'t> {
    pub at: usize,
    pub name: &'t str,
    pub ty: Ty,
}

/// `%name#index`.
#[derive(Clone, Copy)]
pub struct Use<'t> {
    pub at: usize,
    pub name: &'t str,
    pub index: usize,
}

#[derive(Default)]
pub struct Operation<'t> {
    pub at: usize,
    pub name: String,
    /// Each name, and how many results it covers.
    pub results: Vec<(&'t str, usize)>,
    pub operands: Vec<Use<'t>>,
    pub attributes: Vec<Entry<'t>>,
    pub regions: Vec<Block<'t>>,
    /// Empty where the pretty form leaves them out.
    pub operand_types: Vec<Ty>,
    pub result_types: Vec<Ty>,
}

impl<'t> Operation<'t> {
    pub fn get(&self, name: &str) -> Option<&Attribute<'t>> {
        self.attributes.iter().find(|entry| entry.name == name).map(|entry| &entry.value)
    }

    pub fn is_return(&self) -> bool {
        self.name == "func.return" || self.name == "stablehlo.return"
    }

    fn set(&mut self, name: &str, value: Attribute<'t>) {
        self.attributes.push(Entry { name: name.into(), value, text: None });
    }
}

#[derive(Clone)]
pub struct Entry<'t> {
    pub name: String,
    pub value: Attribute<'t>,
    /// How the value is written, if that is its generic form.
    pub text: Option<&'t str>,
}

#[derive(Clone)]
pub enum Attribute<'t> {
    Bool(bool),
    Int(i64),
    Float(f64),
    /// A string, or a case of an enumeration.
    Str(String),
    Symbol(String),
    List(Vec<Attribute<'t>>),
    Dictionary(Vec<Entry<'t>>),
    /// The fields of a dialect's attribute, such as `#stablehlo.gather<...>`.
    Fields(Vec<Entry<'t>>),
    /// `elements` is a scalar if all are alike.
    Dense {
        elements: Tensor,
        shape: Vec<usize>,
    },
    Type(Ty),
    /// One whose meaning nothing here needs.
    Other,
}

impl<'t> Attribute<'t> {
    /// An entry of a dictionary.
    pub fn get(&self, name: &str) -> Option<&Attribute<'t>> {
        let Attribute::Dictionary(entries) = self else { return None };
        entries.iter().find(|entry| entry.name == name).map(|entry| &entry.value)
    }

    /// The text of a string or a symbol.
    pub fn as_str(&self) -> Option<&str> {
        if let Attribute::Str(text) | Attribute::Symbol(text) = self { Some(text) } else { None }
    }
}
