//! A kernel's statements as instructions that are ready to run.

use std::collections::HashMap;

use crate::memory::Transfer;
use crate::registers::{Mask, Registers, Slot, Type, WARP};
use crate::syntax::{self, Entry};
use crate::{Fault, arithmetic, collective, convert};

/// Computes registers from registers, in some lanes.
pub type Compute = Box<dyn Fn(&mut Registers, Mask) + Send + Sync>;

pub enum Action {
    Compute(Compute),
    /// One that waits for every lane of the warp.
    Collective(Compute),
    Transfer(Transfer),
    Jump(usize),
    Barrier,
    Exit,
}

pub struct Instruction {
    /// The predicate that it depends on, and the value that it needs.
    pub guard: Option<(Slot, bool)>,
    pub action: Action,
}

pub struct Kernel {
    pub name: String,
    pub most_threads: Option<u32>,
    pub code: Vec<Instruction>,
    /// The text of each instruction.
    pub listing: Vec<String>,
    /// With the immediates in place.
    pub registers: Registers,
    pub parameters: Vec<Slot>,
    pub thread: Slot,
    pub block: Slot,
    pub shared_bytes: usize,
}

/// An opcode and its operands, with every name resolved.
pub struct Form<'a> {
    pub name: &'a str,
    pub modifiers: Vec<&'a str>,
    pub types: Vec<Type>,
    pub operands: Vec<Vec<Slot>>,
    /// What an address adds to its register.
    pub displacement: u64,
}

#[derive(Default)]
struct Names<'a> {
    slots: HashMap<&'a str, Slot>,
    /// Whether the registers that a declaration names, or numbers from a prefix, have 64 bits.
    declared: HashMap<&'a str, bool>,
    labels: HashMap<&'a str, usize>,
    registers: Registers,
    shared_bytes: usize,
}

impl Kernel {
    pub fn decode(entry: &Entry) -> Result<Kernel, Fault> {
        let unknown = |text: &str| format!("the simulator does not know `{text}`, in {}", entry.name);
        let (mut names, mut listing) = (Names::default(), vec![]);
        let parameters = entry.parameters.iter().map(|name| names.define(name, true, 0)).collect();
        let [thread, block] = ["%tid.x", "%ctaid.x"].map(|name| names.define(name, false, 0));
        for statement in &entry.statements {
            if let Some(label) = statement.strip_suffix(':') {
                names.labels.insert(label, listing.len());
            } else if statement.starts_with('.') {
                names.declare(statement).ok_or_else(|| unknown(statement))?;
            } else {
                listing.push(statement.as_str());
            }
        }
        let code = listing.iter().map(|text| names.instruction(text).ok_or_else(|| unknown(text)));
        let mut code: Vec<Instruction> = code.collect::<Result<_, _>>()?;
        code.push(Instruction { guard: None, action: Action::Exit });
        let tidy = |text: &&str| text.split_whitespace().collect::<Vec<_>>().join(" ");
        Ok(Kernel {
            name: entry.name.clone(),
            most_threads: entry.most_threads,
            code,
            listing: listing.iter().chain(&["ret"]).map(tidy).collect(),
            registers: names.registers,
            parameters,
            thread,
            block,
            shared_bytes: names.shared_bytes,
        })
    }
}

impl<'a> Names<'a> {
    fn define(&mut self, name: &'a str, wide: bool, bits: u64) -> Slot {
        let slot = Slot { row: self.registers.0.len(), wide };
        self.registers.0.push([bits as u32; WARP]);
        self.registers.0.extend(wide.then_some([(bits >> 32) as u32; WARP]));
        self.slots.insert(name, slot);
        slot
    }

    fn declare(&mut self, statement: &'a str) -> Option<()> {
        let words: Vec<&str> = statement.split([' ', ',']).filter(|word| !word.is_empty()).collect();
        match words[..] {
            [".pragma", ..] => {}
            [".reg", ty, ref names @ ..] => {
                self.declared
                    .extend(names.iter().filter_map(|name| Some((name.split('<').next()?, ty.ends_with("64")))));
            }
            [".shared", ".align", alignment, ".b8", array] => {
                let (name, size) = array.strip_suffix(']')?.split_once('[')?;
                // The least aligned place that the declaration allows.
                let alignment: usize = alignment.parse().ok().filter(|alignment| *alignment > 0)?;
                let start = self.shared_bytes.next_multiple_of(16) + alignment % 16;
                self.shared_bytes = start + size.parse::<usize>().ok()?;
                self.define(name, true, start as u64);
            }
            _ => return None,
        }
        Some(())
    }

    fn slot(&mut self, name: &'a str) -> Option<Slot> {
        if let Some(slot) = self.slots.get(name) {
            return Some(*slot);
        }
        if let Some(bits) = syntax::immediate(name).or((name == "_").then_some(0)) {
            return Some(self.define(name, true, bits));
        }
        let prefix = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
        let wide = *self.declared.get(name).or(self.declared.get(prefix))?;
        // So that reading a register that was never written shows.
        Some(self.define(name, wide, 0xa5a5_a5a5_a5a5_a5a5))
    }

    fn instruction(&mut self, text: &'a str) -> Option<Instruction> {
        let split = |text: &'a str| text.trim_start().split_once(' ').unwrap_or((text.trim_start(), ""));
        let (guard, text) = match text.strip_prefix('@').map(split) {
            Some((name, rest)) => (Some((self.slot(name.trim_start_matches('!'))?, !name.starts_with('!'))), rest),
            None => (None, text),
        };
        let (opcode, operands) = split(text);
        let mut modifiers: Vec<&str> = opcode.split('.').collect();
        let action = match modifiers.remove(0) {
            "bra" => Action::Jump(*self.labels.get(operands.trim())?),
            "ret" | "exit" => Action::Exit,
            "bar" | "barrier" if modifiers.contains(&"sync") && operands.trim() == "0" => Action::Barrier,
            name => self.form(name, modifiers, operands)?.action()?,
        };
        Some(Instruction { guard, action })
    }

    fn form(&mut self, name: &'a str, mut modifiers: Vec<&'a str>, text: &'a str) -> Option<Form<'a>> {
        let types = modifiers.iter().filter_map(|modifier| Type::parse(modifier)).collect();
        modifiers.retain(|modifier| Type::parse(modifier).is_none());
        let (mut operands, mut displacement) = (vec![], 0);
        for parts in syntax::operands(text) {
            let mut slots = vec![];
            for part in parts {
                let part = part.trim_matches(['[', ']']);
                let (base, added) = part.split_once('+').unwrap_or((part, "0"));
                displacement |= syntax::immediate(added)?;
                slots.push(self.slot(base)?);
            }
            operands.push(slots);
        }
        Some(Form { name, modifiers, types, operands, displacement })
    }
}

impl Form<'_> {
    fn action(&self) -> Option<Action> {
        Some(match self.name {
            "ld" if self.modifiers == ["param"] => Action::Compute(convert::parameter(self)?),
            "ld" | "st" => Action::Transfer(Transfer::decode(self)?),
            _ if self.displacement != 0 => return None,
            "shfl" => Action::Collective(collective::shuffle(self)?),
            "mma" => Action::Collective(collective::multiply(self)?),
            "mov" => Action::Compute(convert::mov(self)?),
            "cvt" => Action::Compute(convert::cvt(self)?),
            _ => Action::Compute(arithmetic::decode(self)?),
        })
    }

    /// The operands, if there are `N` and none is in braces.
    pub fn plain<const N: usize>(&self) -> Option<[Slot; N]> {
        self.operands.concat().try_into().ok().filter(|_| self.operands.len() == N)
    }

    /// An instruction that sets its first operand to `function` of the others, which are read as `types`.
    pub fn lanewise<const N: usize>(
        &self,
        types: [Type; N],
        function: impl Fn([u64; N]) -> u64 + Send + Sync + 'static,
    ) -> Option<Compute> {
        let slots = Some(self.operands.concat()).filter(|slots| slots.len() == N + 1)?;
        let (result, sources): (Slot, [Slot; N]) = (slots[0], slots[1..].try_into().ok()?);
        Some(Box::new(move |registers, mask| {
            let values: [_; N] = std::array::from_fn(|n| registers.read(sources[n], types[n]));
            let results = std::array::from_fn(|lane| function(std::array::from_fn(|n| values[n][lane])));
            registers.write(result, mask, &results);
        }))
    }
}
