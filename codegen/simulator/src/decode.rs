//! A kernel's statements as instructions that are ready to run.

use std::collections::HashMap;

use crate::background::Copy;
use crate::collective::Matrices;
use crate::form::{Compute, Form};
use crate::memory::{Count, Transfer};
use crate::registers::{Registers, Slot, Type, WARP};
use crate::syntax::{self, Entry};
use crate::{Fault, arithmetic, collective, convert};

pub enum Action {
    Compute(Compute),
    /// One that waits for every lane of the warp.
    Collective(Compute),
    Transfer(Transfer),
    Matrices(Matrices),
    Count(Count),
    StartCopy(Copy),
    CloseCopies,
    AwaitCopies(usize),
    /// Launches and blocks run one after another here, so what only orders them has nothing to do.
    Nothing,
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
}

#[derive(Default)]
struct Names<'a> {
    slots: HashMap<&'a str, Slot>,
    /// Whether the registers that a declaration names, or numbers from a prefix, have 64 bits.
    declared: HashMap<&'a str, bool>,
    labels: HashMap<&'a str, usize>,
    registers: Registers,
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
            // All of the block's shared memory, whose size the launch gives.
            [".shared", ".align", "16", ".b8", array] => drop(self.define(array.strip_suffix("[]")?, true, 0)),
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
        let action = match opcode {
            "bra" | "bra.uni" => Action::Jump(*self.labels.get(operands.trim())?),
            "ret" | "exit" => Action::Exit,
            "bar.sync" | "barrier.sync" if operands.trim() == "0" => Action::Barrier,
            "cp.async.commit_group" => Action::CloseCopies,
            "cp.async.wait_group" => Action::AwaitCopies(operands.trim().parse().ok()?),
            "fence.acq_rel.gpu" | "griddepcontrol.wait" | "griddepcontrol.launch_dependents" => Action::Nothing,
            _ => self.form(opcode, operands)?.action(&self.registers)?,
        };
        Some(Instruction { guard, action })
    }

    fn form(&mut self, opcode: &'a str, text: &'a str) -> Option<Form<'a>> {
        let mut modifiers: Vec<&str> = opcode.split('.').collect();
        let name = modifiers.remove(0);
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
        Some(Form { opcode, name, modifiers, types, operands, displacement })
    }
}

impl Form<'_> {
    /// `registers` has the immediates.
    fn action(&self, registers: &Registers) -> Option<Action> {
        Some(match self.name {
            "ld" if self.modifiers == ["param"] => Action::Compute(convert::parameter(self)?),
            "ld" | "st" => Action::Transfer(Transfer::decode(self)?),
            _ if self.displacement != 0 => return None,
            "ldmatrix" => Action::Matrices(Matrices::decode(self)?),
            "atom" => Action::Count(Count::decode(self)?),
            "cp" => Action::StartCopy(Copy::decode(self, registers)?),
            "vote" => Action::Collective(collective::vote(self)?),
            "shfl" => Action::Collective(collective::shuffle(self)?),
            "mma" => Action::Collective(collective::multiply(self)?),
            "mov" => Action::Compute(convert::mov(self)?),
            "cvt" => Action::Compute(convert::cvt(self)?),
            _ => Action::Compute(arithmetic::decode(self)?),
        })
    }
}
