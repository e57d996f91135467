//! A launch plan as the tables that `plan.c` declares.
//!
//! Plans and launches are taken apart field by field, so that a new field cannot go unnoticed here.

use std::fmt::{Display, Write};

use rulec_codegen::{
    Argument, Buffer, Cpu, Extent, GRAIN_COST, Join, Kernels, Launch, MAX_ELEMENTS, Plan, Port, Register,
};
use rulec_ir::{DType, Dim, Fact, MAX_DIM, OpError, Tensor, TensorType, refuse};

use super::steps::{Ports, Writer};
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
    /// The rows that the blocks have so far.
    facts: Vec<String>,
    extents: Vec<String>,
    buffers: Vec<String>,
    launches: Vec<String>,
    results: Vec<String>,
    /// Where the weights file has each constant that is needed.
    stored: Vec<Option<usize>>,
}

pub struct Written {
    pub tables: String,
    /// The body of `follow_steps`.
    pub steps: String,
    pub weights: WeightsFile,
}

/// `defaults` has an entry for each input.
pub fn tables(
    plan: &Plan,
    constants: &[Tensor],
    defaults: &[Option<Tensor>],
    target: &Cpu,
) -> Result<Written, OpError> {
    let Plan {
        inputs,
        outputs,
        facts: _,
        extents: _,
        buffers: _,
        in_place: _,
        kernels,
        setup,
        launches: _,
        weights,
        arena: _,
        scratch,
        joins,
        grids: _,
        flow,
        blocks,
    } = plan;
    let mut tables = Tables::default();
    for (position, port) in inputs.iter().enumerate() {
        let symbols = port.shape.iter().enumerate().filter_map(|(axis, dim)| Some((axis, dim.as_symbol()?)));
        symbols.for_each(|(axis, symbol)| tables.terms.bind(symbol, position, axis));
    }
    // An input's default lies in the weights file, which a stream cannot continue.
    let rooms = Vec::from_iter(joins.iter().map(|join| tables.terms.measured(join.room)));
    let shareable = joins.iter().zip(rooms).filter(|_| joins.iter().all(|join| defaults[join.input].is_none()));
    tables.add("join joins", "JOIN", shareable, |_, (Join { input, output, axis, room: _, slides }, room)| {
        Ok(format!("{input}, {output}, {axis}, {room}, {slides}"))
    })?;
    for kernel in (0..*kernels).map(Kernels::symbol) {
        tables.line(format_args!("extern __attribute__((visibility(\"hidden\"))) kernel_entry {kernel};"));
    }
    // The steps come first, as they say which symbols they set.
    let mut writer = Writer { terms: &mut tables.terms, ports: vec![Ports::default(); blocks.len()] };
    let steps = writer.steps(flow.as_ref().map_or(&[], |flow| &flow.steps))?;
    let ports = [None].into_iter().chain(writer.ports.into_iter().map(Some));

    tables.add("port input_ports", "INPUT", inputs.iter().zip(defaults), |tables, (port, default)| {
        tables.port(port, port.buffer.index(), default.as_ref())
    })?;
    tables.add("port output_ports", "OUTPUT", outputs.iter().enumerate(), |tables, (position, port)| {
        tables.port(port, flow.as_ref().map_or(port.buffer.index(), |flow| flow.outputs[position]), None)
    })?;
    tables.store_constants(plan, constants)?;
    tables.add("launch setup", "SETUP", setup, |tables, launch| tables.launch(launch, 0))?;
    tables.add("block blocks", "BLOCK", plan.with_blocks().zip(ports), |t, (block, ports)| t.block(block, ports))?;
    tables.finish_lists()?;
    tables.feature_test(target);

    let file = std::mem::take(&mut tables.weights).finish();
    let launches = plan.with_blocks().flat_map(|block| &block.launches);
    let most_arguments = setup.iter().chain(launches).map(|launch| launch.arguments.len()).max().unwrap_or(0);
    let definitions: [(&str, &dyn Display); 13] = [
        ("REGISTER_COUNT", &flow.as_ref().map_or(0, |flow| flow.registers)),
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
    Ok(Written { tables: tables.text, steps, weights: file })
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

    fn port(&mut self, port: &Port, home: usize, default: Option<&Tensor>) -> Result<String, OpError> {
        let (Port { name, dtype, shape, buffer: _ }, ty) = (port, type_of(port));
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
        Ok(format!("{}, {}, {code}, {size}, {shape}, {home}, {fallback}", quoted(name), quoted(ty)))
    }

    fn fact(&mut self, fact: &Fact) -> Result<String, OpError> {
        let (kind, a, b) = match fact {
            Fact::Equal(a, b) => ("EQUAL", a, b),
            Fact::AtMost(a, b) => ("AT_MOST", a, b),
            Fact::Broadcasts(a, b) => ("BROADCASTS", a, b),
        };
        Ok(format!("{kind}, {}, {}, {}", self.terms.of(a)?, self.terms.of(b)?, quoted(fact)))
    }

    /// Puts in the weights file those that a launch or an output needs, and lists those that only the set-up does.
    fn store_constants(&mut self, plan: &Plan, constants: &[Tensor]) -> Result<(), OpError> {
        // For each constant, the last launch of the set-up that reads it. A run counts as later than all of them.
        let mut last_use = vec![None; constants.len()];
        for (number, launch) in plan.setup.iter().enumerate() {
            for buffer in launch.buffers() {
                if let Buffer::Constant(constant) = plan.buffers[buffer.index()] {
                    last_use[constant] = Some(number);
                }
            }
        }
        plan.constants_of_runs().for_each(|constant| last_use[constant] = Some(usize::MAX));
        let mut spent = vec![];
        for (constant, last_use) in constants.iter().zip(last_use) {
            let offset = last_use.map(|_| self.weights.add(constant.bytes()));
            let packed = last_use.filter(|&launch| launch < plan.setup.len()).zip(offset);
            spent.extend(packed.map(|(launch, offset)| (launch, offset, constant.bytes().len())));
            self.stored.push(offset);
        }
        spent.sort_unstable();
        self.add("spent spent_tensors", "SPENT", spent, |_, (launch, at, size)| Ok(format!("{launch}, {at}, {size}")))
    }

    /// `ports` is `None` for the plan itself, which has the caller's inputs and outputs.
    fn block(&mut self, block: &Plan, ports: Option<Ports>) -> Result<String, OpError> {
        let first_buffer = self.buffers.len();
        // As in a session, a fact about a size that no input gives is passed over.
        let is_known = |fact: &&Fact| fact.dims().iter().all(|dim| self.terms.knows(dim));
        let facts = Vec::from_iter(block.facts.iter().filter(is_known));
        let facts = self.rows(|tables| &mut tables.facts, facts, Tables::fact)?;
        let extent = |tables: &mut Tables, extent: &Extent| {
            Ok(format!("{}, {}", tables.terms.shape(&extent.shape)?, quoted(&extent.node)))
        };
        let extents = self.rows(|tables| &mut tables.extents, &block.extents, extent)?;
        let buffer = |tables: &mut Tables, index| tables.buffer(block, index, ports);
        let buffers = self.rows(|tables| &mut tables.buffers, 0..block.buffers.len(), buffer)?;
        let launch = |tables: &mut Tables, launch| tables.launch(launch, first_buffer);
        let launches = self.rows(|tables| &mut tables.launches, &block.launches, launch)?;
        let result = |tables: &mut Tables, (port, register): (&Port, &Register)| {
            let size = tables.terms.of(&(&Dim::product(&port.shape) * &port.dtype.size().into()))?;
            Ok(format!("{}, {register}, {size}", first_buffer + port.buffer.index()))
        };
        let [_, writes] = ports.unwrap_or_default();
        let results = self.rows(|tables| &mut tables.results, block.outputs.iter().zip(writes), result)?;
        let parts = block.arena.iter().map(|part| self.terms.of(part)).collect::<Result<_, _>>()?;
        Ok(format!("{facts}, {extents}, {buffers}, {launches}, {results}, {}", self.terms.sum(parts)))
    }

    /// Adds to a table that the blocks share, and gives the initialiser of a `struct rows`.
    fn rows<T>(
        &mut self,
        table: fn(&mut Tables) -> &mut Vec<String>,
        items: impl IntoIterator<Item = T>,
        mut row: impl FnMut(&mut Tables, T) -> Result<String, OpError>,
    ) -> Result<String, OpError> {
        let first = table(self).len();
        for item in items {
            let row = row(self, item)?;
            table(self).push(row);
        }
        Ok(format!("{{{first}, {}}}", table(self).len()))
    }

    fn buffer(&mut self, block: &Plan, index: usize, ports: Option<Ports>) -> Result<String, OpError> {
        Ok(match (&block.buffers[index], ports) {
            (Buffer::Input(position), None) => format!("INPUT, {position}"),
            (Buffer::Input(position), Some([reads, _])) => format!("REGISTER, {}", reads[*position]),
            (Buffer::Constant(number), _) if let Some(offset) = self.stored[*number] => format!("STORED, {offset}"),
            (Buffer::Constant(_) | Buffer::Unused, _) => "UNUSED, 0".into(),
            (Buffer::Weights { offset }, _) => format!("PACKED, {offset}"),
            (Buffer::Arena { offset }, _) => format!("ARENA, {}", self.terms.of(offset)?),
            (Buffer::Result { .. }, _) => match (block.outputs.iter().position(|at| at.buffer.index() == index), ports)
            {
                (Some(position), None) => format!("OUTPUT, {position}"),
                (Some(position), Some([_, writes])) => format!("REGISTER, {}", writes[position]),
                (None, _) => refuse!("the plan has a result that is no output"),
            },
        })
    }

    /// Its block's buffers start at `first_buffer` in their table.
    fn launch(&mut self, launch: &Launch, first_buffer: usize) -> Result<String, OpError> {
        let Launch { label: _, kernel, arguments, tasks, flops, bytes, guard } = launch;
        let first = self.arguments.len();
        for argument in arguments {
            self.arguments.push(match argument {
                Argument::Address { buffer, offset } => {
                    format!("{}, {}", first_buffer + buffer.index(), self.terms.of(offset)?)
                }
                Argument::Integer(value) => format!("-1, {}", self.terms.of(value)?),
            });
        }
        let mut term = |dim: &Dim| self.terms.of(dim);
        let work = format!("{}, {}, {}", term(tasks)?, term(flops)?, term(bytes)?);
        let guard = match guard {
            Some(guard) => {
                let size = guard.size.as_ref().map_or(Ok("-1".into()), |size| term(size).map(|at| at.to_string()))?;
                format!("{}, {size}, {}", first_buffer + guard.flag.index(), quoted(&guard.node))
            }
            None => "-1, -1, NULL".into(),
        };
        Ok(format!("{}, {first}, {}, {work}, {guard}", Kernels::symbol(*kernel), arguments.len()))
    }

    /// The tables that the others have added to.
    fn finish_lists(&mut self) -> Result<(), OpError> {
        let lists = [
            ("argument arguments", "ARGUMENT", &mut self.arguments),
            ("fact facts", "FACT", &mut self.facts),
            ("extent extents", "EXTENT", &mut self.extents),
            ("buffer buffers", "BUFFER", &mut self.buffers),
            ("launch launches", "LAUNCH", &mut self.launches),
            ("result results", "RESULT", &mut self.results),
        ];
        for (declaration, noun, rows) in
            lists.map(|(declaration, noun, rows)| (declaration, noun, std::mem::take(rows)))
        {
            self.add(declaration, noun, rows, |_, row| Ok(row))?;
        }
        let terms = std::mem::take(&mut self.terms);
        let open: String = terms.are_open().into_iter().map(|open| format!("{}, ", u8::from(open))).collect();
        self.line(format_args!("static const bool open_terms[] = {{{open}0}};"));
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
        for feature in target.required().filter(|feature| !UNTESTED_FEATURES.contains(feature)) {
            let name = quoted(feature);
            let test = match feature {
                "dotprod" => "(getauxval(AT_HWCAP) & HWCAP_ASIMDDP)".into(),
                "bf16" => "(getauxval(AT_HWCAP2) & HWCAP2_BF16)".into(),
                _ => format!("__builtin_cpu_supports({name})"),
            };
            self.line(format_args!("    if (!{test}) return {name};"));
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
