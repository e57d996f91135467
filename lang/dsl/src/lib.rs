//! The rule language: syntax, checker, op instantiation and graph text.
//!
//! Everything hangs off a [`Library`], a salsa database of the standard library and the user's files.

mod builder;
mod check;
mod diagnostic;
mod evaluate;
mod expand;
mod failure;
mod instance;
mod interp;
mod kind;
mod library;
mod lint;
pub mod pattern;
mod print;
mod reference;
mod rule;
mod scope;
mod signature;
mod specialize;
mod structure;
mod syntax;
mod traits;

pub use builder::Builder;
pub use check::{BUILTIN_PASSES, Mention, Referent};
pub use diagnostic::{Code, Diagnostic, Problem, nearest};
pub use evaluate::{Evaluator, bind_inputs};
pub use expand::{expand_as_typed, expand_body};
pub use failure::{Failure, Need, Stop};
pub use instance::{Call, Form, Instance, Setting};
pub use interp::{BUILTINS, FIELDS, Interpreter, LANES, Note, Scope, Storage, TYPICAL_SIZE, Usage, Val, Var, typical};
pub use kind::{DTypeClass, Kind};
pub use library::{File, ItemKey, Library};
pub use print::{Store, print_briefly, print_graph};
pub use rule::Rule;
pub use scope::Namespace;
pub use specialize::specialize;
pub use structure::{keeps_apart, place_of};
pub use syntax::{ItemKind, RESERVED, Token, ast, is_identifier, tokens};
pub use traits::Trait;
