//! A launch plan as the tables that `plan.c` declares.
//!
//! Plans and launches are taken apart field by field, so that a new field cannot go unnoticed here.

use std::fmt::{Display, Write};

use rulec_codegen::{Argument, Buffer, Cpu, GRAIN_COST, Kernels, Launch, MAX_ELEMENTS, Plan, Port};
use rulec_ir::{DType, Dim, Fact, MAX_DIM, OpError, Tensor, TensorType, refuse};

use super::terms::Terms;
use super::text::quoted;
use super::weights::{self, Weights, WeightsFile};

/// `RULEC_MAX_RANK` in the header.
const MAX_RANK: usize = 16;

/// Not every C compiler can test for these, and no CPU has the rest of their level without them.
const UNTESTED_FEATURES: [&str; 4] = ["f16c", "lzcnt", "movbe", "neon"];

#[derive(Default)]
struct Tables {
    text: String,
    terms: Terms,
    weights: Weights,
    arguments: Vec<String>,
}

/// `defaults` has an entry for each input.
pub fn tables(
    plan: &Plan,
    constants: &[Tensor],
    defaults: &[Option<Tensor>],
    target: &Cpu,
) -> Result<(String, WeightsFile), OpError> {
    let Plan {
        inputs,
        outputs,
        facts,
        extents,
        buffers: _,
        in_place: _,
        kernels,
        setup,
        launches,
        weights,
        arena,
        scratch,
        joins,
        grids: _,
    } = plan;
    let mut tables = Tables::default();
    for (position, port) in inputs.iter().enumerate() {
        let symbols = port.shape.iter().enumerate().filter_map(|(axis, dim)| Some((axis, dim.as_symbol()?)));
        symbols.for_each(|(axis, symbol)| tables.terms.bind(symbol, position, axis));
    }
    joins.iter().for_each(|join| tables.terms.fix(join.room, 0));
    for kernel in (0..*kernels).map(Kernels::symbol) {
        tables.line(format_args!("extern __attribute__((visibility(\"hidden\"))) kernel_entry {kernel};"));
    }
    tables.add("port input_ports", "INPUT", inputs.iter().zip(defaults), |t, (port, d)| t.port(port, d.as_ref()))?;
    tables.add("port output_ports", "OUTPUT", outputs, |tables, port| tables.port(port, None))?;
    // As in a session, a fact about a size that no input gives is passed over.
    let facts: Vec<&Fact> = facts.iter().filter(|fact| fact.dims().iter().all(|dim| tables.terms.knows(dim))).collect();
    tables.add("fact facts", "FACT", facts, Tables::fact)?;
    tables.add("extent extents", "EXTENT", extents, |tables, extent| {
        Ok(format!("{}, {}", tables.terms.shape(&extent.shape)?, quoted(&extent.node)))
    })?;
    tables.buffers(plan, constants)?;
    tables.add("launch setup", "SETUP", setup, Tables::launch)?;
    tables.add("launch launches", "LAUNCH", launches, Tables::launch)?;
    let parts = arena.iter().map(|part| tables.terms.of(part)).collect::<Result<_, _>>()?;
    let arena = tables.terms.sum(parts);
    tables.finish_lists()?;
    tables.feature_test(target);

    let file = std::mem::take(&mut tables.weights).finish();
    let most_arguments = setup.iter().chain(launches).map(|launch| launch.arguments.len()).max().unwrap_or(0);
    let definitions: [(&str, &dyn Display); 13] = [
        ("ARENA_TERM", &arena),
        ("MOST_ARGUMENTS", &most_arguments),
        ("SCRATCH", scratch),
        ("PACKED_SIZE", weights),
        ("MAX_DIM", &MAX_DIM),
        ("MAX_ELEMENTS", &MAX_ELEMENTS),
        ("GRAIN_COST", &GRAIN_COST),
        ("CPU_NAME", &quoted(target.name())),
        ("MAGIC", &quoted(weights::MAGIC)),
        ("FORMAT_VERSION", &weights::FORMAT_VERSION),
        ("HEAD_SIZE", &weights::ALIGNMENT),
        ("FILE_SIZE", &file.size),
        ("CHECKSUM", &format!("{:#x}u", file.checksum)),
    ];
    definitions.iter().for_each(|(name, value)| tables.line(format_args!("#define {name} {value}")));
    Ok((tables.text, file))
}

impl Tables {
    fn line(&mut self, line: impl Display) {
        _ = writeln!(self.text, "{line}");
    }

    /// `declaration` is the name of the struct and of the table.
    fn add<T>(
        &mut self,
        declaration: &str,
        noun: &str,
        items: impl IntoIterator<Item = T>,
        mut row: impl FnMut(&mut Tables, T) -> Result<String, OpError>,
    ) -> Result<(), OpError> {
        let rows = items.into_iter().map(|item| row(self, item)).collect::<Result<Vec<_>, _>>()?;
        self.line(format_args!("#define {noun}_COUNT {}\nstatic const struct {declaration}[] = {{", rows.len()));
        rows.iter().for_each(|row| self.line(format_args!("    {{{row}}},")));
        self.line("    {0}};");
        Ok(())
    }

    fn port(&mut self, port: &Port, default: Option<&Tensor>) -> Result<String, OpError> {
        let (Port { name, dtype, shape, buffer }, ty) = (port, type_of(port));
        if shape.len() > MAX_RANK {
            refuse!(
                OpError::Limit,
                "`{name}` has {} axes, but a library's inputs and outputs have at most {MAX_RANK}",
                shape.len()
            );
        }
        let fallback = match default.filter(|tensor| tensor.dtype() == *dtype && tensor.shape().len() == shape.len()) {
            Some(tensor) => format!("{}, {}", self.weights.add(tensor.bytes()), self.terms.shape(&tensor.ty().shape)?),
            None => "-1, {0}".into(),
        };
        let (code, size, shape) = (dtype_name(*dtype), dtype.size(), self.terms.shape(shape)?);
        Ok(format!("{}, {}, {code}, {size}, {shape}, {}, {fallback}", quoted(name), quoted(ty), buffer.index()))
    }

    fn fact(&mut self, fact: &Fact) -> Result<String, OpError> {
        let (kind, a, b) = match fact {
            Fact::Equal(a, b) => ("EQUAL", a, b),
            Fact::AtMost(a, b) => ("AT_MOST", a, b),
            Fact::Broadcasts(a, b) => ("BROADCASTS", a, b),
        };
        Ok(format!("{kind}, {}, {}, {}", self.terms.of(a)?, self.terms.of(b)?, quoted(fact)))
    }

    fn buffers(&mut self, plan: &Plan, constants: &[Tensor]) -> Result<(), OpError> {
        // For each buffer, the last launch that uses it. Those of a run, and then the outputs, count after the set-up.
        let mut last_use = vec![None; plan.buffers.len()];
        for (number, launch) in plan.setup.iter().chain(&plan.launches).enumerate() {
            launch.buffers().for_each(|buffer| last_use[buffer.index()] = Some(number));
        }
        plan.outputs.iter().for_each(|port| last_use[port.buffer.index()] = Some(usize::MAX));
        let mut spent = vec![];
        self.add("buffer buffers", "BUFFER", plan.buffers.iter().enumerate(), |tables, (index, buffer)| {
            Ok(match buffer {
                Buffer::Input(position) => format!("INPUT, {position}"),
                Buffer::Constant(at) if let Some(launch) = last_use[index] => {
                    let bytes = constants[*at].bytes();
                    let offset = tables.weights.add(bytes);
                    spent.extend((launch < plan.setup.len()).then_some((launch, offset, bytes.len())));
                    format!("STORED, {offset}")
                }
                Buffer::Constant(_) | Buffer::Unused => "UNUSED, 0".into(),
                Buffer::Weights { offset } => format!("PACKED, {offset}"),
                Buffer::Arena { offset } => format!("ARENA, {}", tables.terms.of(offset)?),
                Buffer::Result { .. } => match plan.outputs.iter().position(|port| port.buffer.index() == index) {
                    Some(position) => format!("OUTPUT, {position}"),
                    None => refuse!("the plan has a result that is no output"),
                },
            })
        })?;
        spent.sort_unstable();
        self.add("spent spent_tensors", "SPENT", spent, |_, (launch, at, size)| Ok(format!("{launch}, {at}, {size}")))
    }

    fn launch(&mut self, launch: &Launch) -> Result<String, OpError> {
        let Launch { label: _, kernel, arguments, tasks, flops, bytes, guard } = launch;
        let first = self.arguments.len();
        for argument in arguments {
            self.arguments.push(match argument {
                Argument::Address { buffer, offset } => format!("{}, {}", buffer.index(), self.terms.of(offset)?),
                Argument::Integer(value) => format!("-1, {}", self.terms.of(value)?),
            });
        }
        let mut term = |dim: &Dim| self.terms.of(dim);
        let work = format!("{}, {}, {}", term(tasks)?, term(flops)?, term(bytes)?);
        let guard = match guard {
            Some(guard) => {
                let size = guard.size.as_ref().map_or(Ok("-1".into()), |size| term(size).map(|at| at.to_string()))?;
                format!("{}, {size}, {}", guard.flag.index(), quoted(&guard.node))
            }
            None => "-1, -1, NULL".into(),
        };
        Ok(format!("{}, {first}, {}, {work}, {guard}", Kernels::symbol(*kernel), arguments.len()))
    }

    /// The tables that the others have added to.
    fn finish_lists(&mut self) -> Result<(), OpError> {
        let (arguments, terms) = (std::mem::take(&mut self.arguments), std::mem::take(&mut self.terms));
        self.add("argument arguments", "ARGUMENT", arguments, |_, row| Ok(row))?;
        self.add("symbol symbols", "SYMBOL", terms.symbols, |_, (name, term)| Ok(format!("{term}, {}", quoted(name))))?;
        self.add("term terms", "TERM", terms.list, |_, (kind, a, b)| {
            // C reads this number as the negation of one that is too large.
            Ok(if a == i64::MIN { format!("{kind}, INT64_MIN, {b}") } else { format!("{kind}, {a}, {b}") })
        })?;
        let axes: String = terms.axes.iter().map(|term| format!("{term}, ")).collect();
        self.line(format_args!("static const int axes[] = {{{axes}0}};"));
        Ok(())
    }

    fn feature_test(&mut self, target: &Cpu) {
        self.line("static const char *missing_feature(void) {");
        if target.architecture() == "x86_64" {
            self.line("    __builtin_cpu_init();");
        }
        for feature in target.required().filter(|feature| !UNTESTED_FEATURES.contains(feature)).map(quoted) {
            self.line(format_args!("    if (!__builtin_cpu_supports({feature})) return {feature};"));
        }
        self.line("    return NULL;\n}");
    }
}

pub fn type_of(port: &Port) -> TensorType {
    TensorType::new(port.dtype, port.shape.iter().cloned())
}

/// Its `rulec_dtype`.
fn dtype_name(dtype: DType) -> String {
    format!("RULEC_{}", dtype.name().to_ascii_uppercase())
}
