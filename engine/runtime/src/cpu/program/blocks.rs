//! A run of a plan that has a flow: each block's launches, on the registers that its step names.

use rulec_codegen::{Buffer, Flow, Join, Plan, Register};
use rulec_ir::{Bindings, Datum, ErrorKind, Tensor};

use super::registers::{Registers, copy};
use super::steps::Follower;
use super::{Frame, Program, Workspace};
use crate::memory::Pages;
use crate::sizes::{Sizes, shape, size, tensor};
use crate::{IN_PLACE, Pool, Profile, RunError};

/// A constant of this many bytes is worth the room that a register gives up to point at it.
const LARGE_CONSTANT: usize = 1 << 16;

impl Program {
    /// Runs a plan that has a flow, on inputs that have been checked.
    pub(super) fn follow(
        &self,
        flow: &Flow,
        Workspace { arena, frame, block_sizes, measured, registers, .. }: &mut Workspace,
        pool: &Pool,
        data: &mut Vec<Datum>,
        (bindings, shared): (&Bindings, &[(Join, usize)]),
        mut profile: Profile,
    ) -> Result<(), RunError> {
        block_sizes.resize_with(self.plan.blocks.len(), Sizes::default);
        measured.clone_from(bindings);
        registers.start(flow.registers, data.iter().map(|datum| datum.as_tensor().map_or(&[][..], |x| x.bytes())));
        let joined = Vec::from_iter(shared.iter().map(|(join, _)| flow.outputs[join.output]));
        for (&(join, address), &output) in shared.iter().zip(&joined) {
            [join.input, output].into_iter().for_each(|register| registers.lend(register, address, 0));
        }
        let run_block =
            &mut |number: usize, ports: [&[Register]; 2], registers: &mut Registers, bindings: &Bindings| {
                let (block, sizes) = (&self.plan.blocks[number], &mut block_sizes[number]);
                sizes.set(block, bindings).map_err(|error| match error.kind() {
                    ErrorKind::Run => RunError::Unforeseen(error.to_string()),
                    _ => error,
                })?;
                self.place_block((block, sizes), ports, &joined, registers, arena, frame)?;
                for launch in block.launches.iter().zip(sizes.calls()) {
                    // SAFETY: as in a plan with no flow. Each register that it reads has the type of its input.
                    unsafe { self.perform(pool, launch, frame, bindings, &mut profile)? };
                }
                self.fill_other_outputs(block, ports[1], registers, frame, bindings)
            };
        Follower { registers, bindings: measured, run_block, draws: &self.draws, meter: &self.meter }
            .follow(&flow.steps)?;

        let inputs = self.plan.inputs.len();
        let mut outputs: Vec<Datum> = Vec::with_capacity(flow.outputs.len());
        for (port, &register) in self.plan.outputs.iter().zip(&flow.outputs) {
            if joined.contains(&register) {
                outputs.push(IN_PLACE);
                continue;
            }
            let bytes = match flow.outputs[..outputs.len()].iter().position(|&earlier| earlier == register) {
                Some(earlier) => tensor(&outputs[earlier])?.bytes().clone(),
                None if register < inputs => tensor(&data[register])?.bytes().clone(),
                // SAFETY: the steps have written each output's register.
                None => unsafe { registers.take(register, &self.meter)? },
            };
            outputs.push(Tensor::from_bytes(port.dtype, shape(&port.shape, measured)?, bytes)?.into());
        }
        data.splice(.., outputs);
        Ok(())
    }

    /// Gives `frame` the addresses of a block's buffers. A result lies in the register of the first output that has it.
    /// Those that are `joined` lie in the buffer of an input already.
    fn place_block(
        &self,
        (block, sizes): (&Plan, &Sizes),
        [reads, writes]: [&[Register]; 2],
        joined: &[Register],
        registers: &mut Registers,
        arena: &mut Pages,
        frame: &mut Frame,
    ) -> Result<(), RunError> {
        let arena = arena.reserve(sizes.arena, &self.meter)?;
        frame.addresses.clear();
        frame.addresses.extend(block.buffers.iter().zip(&sizes.buffers).map(|(buffer, &number)| match *buffer {
            Buffer::Input(position) => registers.address(reads[position]),
            _ => self.lasting_address(buffer, arena as usize + number),
        }));
        for (port, &register) in block.outputs.iter().zip(writes) {
            let index = port.buffer.index();
            if matches!(block.buffers[index], Buffer::Result { .. }) && frame.addresses[index] == 0 {
                frame.addresses[index] = match joined.contains(&register) {
                    true => registers.address(register),
                    false => registers.renew(register, sizes.buffers[index], &self.meter)?,
                };
            }
        }
        Ok(())
    }

    /// Copies each output of a block that is one of its inputs, a constant or an earlier output.
    fn fill_other_outputs(
        &self,
        block: &Plan,
        writes: &[Register],
        registers: &mut Registers,
        frame: &Frame,
        bindings: &Bindings,
    ) -> Result<(), RunError> {
        for (port, &register) in block.outputs.iter().zip(writes) {
            let (buffer, source) = (&block.buffers[port.buffer.index()], frame.addresses[port.buffer.index()]);
            if !matches!(buffer, Buffer::Result { .. }) || source != registers.address(register) {
                let bytes = port.shape.iter().try_fold(port.dtype.size(), |bytes, dim| {
                    size(dim, bindings).map(|size| bytes.saturating_mul(size))
                })?;
                if matches!(buffer, Buffer::Constant(_)) && bytes >= LARGE_CONSTANT {
                    registers.lend(register, source, bytes);
                    continue;
                }
                // SAFETY: the buffer holds exactly the output, and is not the room of this register.
                unsafe { copy(source, registers.renew(register, bytes, &self.meter)?, bytes) };
            }
        }
        Ok(())
    }
}
