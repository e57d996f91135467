//! Modules, functions, blocks, and operations in the generic form.

use rustc_hash::FxHashMap;

use super::cursor::Cursor;
use super::{Argument, Attribute, Block, Function, Module, Operation, Ty, Use};
use crate::Result;
use crate::stablehlo::fault::{Fault, fault};

/// The functions of a module, or of a text that has only functions.
pub fn parse(text: &str) -> Result<Module<'_>, Fault> {
    let (mut cursor, mut operations) = (Cursor::new(text), vec![]);
    while cursor.peek().is_some() && !cursor.sees("{-#") {
        if cursor.sees("#") {
            cursor.prefixed("#", "an alias")?;
            cursor.expect("=")?;
            cursor.attribute()?;
        } else {
            operations.push(cursor.operation()?);
        }
    }
    if let [module] = &mut operations[..]
        && module.name == "builtin.module"
    {
        operations = module.regions.pop().unwrap_or_default().operations;
    }
    let (mut functions, mut public) = (FxHashMap::default(), vec![]);
    for operation in operations.into_iter().filter(|operation| operation.name != "sdy.mesh") {
        let (at, is_private) =
            (operation.at, operation.get("sym_visibility").and_then(Attribute::as_str) == Some("private"));
        let (name, function) = function(operation)?;
        public.extend((!is_private).then(|| name.clone()));
        if functions.insert(name.clone(), function).is_some() {
            fault!(at, "the function `@{name}` is defined twice");
        }
    }
    match &public[..] {
        _ if functions.contains_key("main") => Ok(Module { functions, entry: "main".into() }),
        [only] => Ok(Module { functions, entry: only.clone() }),
        _ => fault!(0, "the module has no function `@main`"),
    }
}

fn function(mut operation: Operation<'_>) -> Result<(String, Function<'_>), Fault> {
    let at = operation.at;
    if operation.name != "func.func" {
        fault!(at, "expected a function, found `{}`", operation.name);
    }
    let body = operation.regions.pop().unwrap_or_default();
    let (Some(name), Some(Attribute::Type(Ty::Function(_, results)))) =
        (operation.get("sym_name").and_then(Attribute::as_str), operation.get("function_type"))
    else {
        fault!(at, "a function needs `sym_name` and `function_type`");
    };
    let list = |name| if let Some(Attribute::List(items)) = operation.get(name) { items.clone() } else { vec![] };
    let (argument_attributes, result_attributes) = (list("arg_attrs"), list("res_attrs"));
    Ok((name.into(), Function { at, body, results: results.to_vec(), argument_attributes, result_attributes }))
}

impl<'t> Cursor<'t> {
    fn operation(&mut self) -> Result<Operation<'t>, Fault> {
        let mut operation = Operation { at: self.here(), ..Operation::default() };
        if self.sees("%") {
            operation.results = self.list("=", |this| {
                let name = this.prefixed("%", "a result")?;
                Ok((name, if this.eat(":") { this.integer::<u32>()? as usize } else { 1 }))
            })?;
        }
        if self.sees("\"") {
            operation.name = self.string()?;
            self.generic(&mut operation)?;
        } else {
            operation.name = match self.word("an operation")? {
                "module" => "builtin.module".into(),
                short @ ("call" | "return") => format!("func.{short}"),
                name => name.into(),
            };
            self.pretty(&mut operation)?;
        }
        self.skip_location()?;
        let (named, typed) = (operation.results.iter().map(|(_, count)| count).sum(), operation.result_types.len());
        if ![0, typed].contains(&named) {
            fault!(operation.at, "`{}` names {named} results, but has types for {typed}", operation.name);
        }
        let (given, typed) = (operation.operands.len(), operation.operand_types.len());
        if ![0, given].contains(&typed) {
            fault!(operation.at, "`{}` has {given} operands, but types for {typed}", operation.name);
        }
        Ok(operation)
    }

    fn generic(&mut self, operation: &mut Operation<'t>) -> Result<(), Fault> {
        self.expect("(")?;
        operation.operands = self.list(")", Cursor::operand)?;
        if self.eat("<") {
            operation.attributes = self.dictionary()?;
            self.expect(">")?;
        }
        if self.eat("(") {
            operation.regions = self.list(")", |this| this.region(vec![]))?;
        }
        self.optional_attributes(operation)?;
        self.expect(":")?;
        if !self.sees("(") {
            return self.expected("the types of the operands, in parentheses");
        }
        self.signature(operation)
    }

    pub(super) fn optional_attributes(&mut self, operation: &mut Operation<'t>) -> Result<(), Fault> {
        if self.sees("{") {
            operation.attributes.extend(self.dictionary()?);
        }
        Ok(())
    }

    pub(super) fn operand(&mut self) -> Result<Use<'t>, Fault> {
        let (at, name) = (self.here(), self.prefixed("%", "a value")?);
        let index = if self.text[self.at..].starts_with('#') && self.eat("#") { self.integer()? } else { 0 };
        Ok(Use { at, name, index })
    }

    /// `%name: type`, and its attributes.
    pub(super) fn argument(&mut self) -> Result<(Argument<'t>, Attribute<'t>), Fault> {
        let (at, name) = (self.here(), self.prefixed("%", "an argument")?);
        self.expect(":")?;
        let (ty, attributes) = self.annotated_type()?;
        self.skip_location()?;
        Ok((Argument { at, name, ty }, attributes))
    }

    pub(super) fn annotated_type(&mut self) -> Result<(Ty, Attribute<'t>), Fault> {
        let ty = self.ty()?;
        Ok((ty, Attribute::Dictionary(if self.sees("{") { self.dictionary()? } else { vec![] })))
    }

    /// `arguments` are those that a pretty form has named before the brace.
    pub(super) fn region(&mut self, arguments: Vec<Argument<'t>>) -> Result<Block<'t>, Fault> {
        let mut block = Block { at: self.here(), arguments, operations: vec![] };
        self.expect("{")?;
        if self.sees("^") {
            self.prefixed("^", "a label")?;
            if self.eat("(") {
                block.arguments.extend(self.list(")", |this| Ok(this.argument()?.0))?);
            }
            self.expect(":")?;
        }
        while !self.eat("}") {
            block.operations.push(self.nested(Cursor::operation)?);
        }
        Ok(block)
    }
}
