//! The CPU that code is generated for.

use std::env::{self, consts};

use itertools::Itertools;
use rulec_ir::{DType, Rates, refuse};
use serde::Serialize;

use crate::CodegenError;
use crate::llvm::host_cpu;

/// A set of CPUs that run the same code.
struct Level {
    name: &'static str,
    alias: Option<&'static str>,
    architecture: &'static str,
    /// What LLVM tunes for.
    cpu: &'static str,
    /// The features that it adds to the levels of its architecture before it.
    adds: &'static str,
}

const fn x86(name: &'static str, alias: Option<&'static str>, adds: &'static str) -> Level {
    Level { name, alias, architecture: "x86_64", cpu: name, adds }
}

const LEVELS: &[Level] = &[
    x86("x86-64", None, "+sse2"),
    x86("x86-64-v2", None, "+sse4.2,+popcnt"),
    x86("x86-64-v3", Some("avx2"), "+avx,+avx2,+fma,+f16c,+bmi,+bmi2,+lzcnt,+movbe"),
    x86("x86-64-v4", Some("avx512"), "+avx512f,+avx512bw,+avx512cd,+avx512dq,+avx512vl"),
    Level { cpu: "x86-64-v4", ..x86("x86-64-v4-vnni", None, "+avx512vnni") },
    Level { cpu: "x86-64-v4", ..x86("x86-64-v4-bf16", None, "+avx512bf16") },
    Level { name: "aarch64", alias: Some("neon"), architecture: "aarch64", cpu: "generic", adds: "+neon" },
    Level { name: "aarch64-dotprod", alias: None, architecture: "aarch64", cpu: "generic", adds: "+dotprod" },
    Level { name: "aarch64-bf16", alias: None, architecture: "aarch64", cpu: "generic", adds: "+bf16" },
];

/// A CPU's name and features, as LLVM spells them.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Cpu {
    name: &'static str,
    architecture: &'static str,
    cpu: String,
    features: String,
}

impl Cpu {
    pub fn host() -> Result<Cpu, CodegenError> {
        let (cpu, features) = host_cpu()?;
        // LLVM lists them in the order of a hash table.
        let features = features.split(',').sorted().join(",");
        Ok(Cpu { name: "native", architecture: consts::ARCH, cpu, features })
    }

    /// For code that runs in this process: `native`, or a level that this machine can run.
    pub fn named(name: &str) -> Result<Cpu, CodegenError> {
        let host = Cpu::host()?;
        if name == "native" {
            return Ok(host);
        }
        let target = Cpu::portable(name)?;
        match target.lacking_in(&host) {
            Some(missing) => {
                refuse!(CodegenError::Processor, "this machine cannot run code for `{name}`: it lacks {missing}")
            }
            None => Ok(target),
        }
    }

    /// For code that runs elsewhere: any level. `native` is the best that this machine can run.
    pub fn portable(name: &str) -> Result<Cpu, CodegenError> {
        let host = Cpu::host()?;
        let wanted = |&at: &usize| match name {
            "native" if Cpu::level(at).gains_by_bf16_pairs() && !host.gains_by_bf16_pairs() => false,
            "native" => Cpu::level(at).lacking_in(&host).is_none(),
            _ => LEVELS[at].name == name || LEVELS[at].alias == Some(name),
        };
        let Some(at) = (0..LEVELS.len()).rfind(wanted) else {
            let spelling = |level: &Level| [level.name].into_iter().chain(level.alias).join(" or ");
            refuse!(
                CodegenError::Processor,
                "unknown CPU `{name}`; the choices are native, {}",
                LEVELS.iter().map(spelling).join(", ")
            );
        };
        Ok(Cpu::level(at))
    }

    fn level(at: usize) -> Cpu {
        let Level { name, architecture, cpu, .. } = LEVELS[at];
        let included = LEVELS[..=at].iter().filter(|level| level.architecture == architecture);
        Cpu { name, architecture, cpu: cpu.into(), features: included.map(|level| level.adds).join(",") }
    }

    /// What `find` makes of `name`, or else of `RULEC_CPU`, or else of `native`.
    pub fn chosen(name: Option<&str>, find: fn(&str) -> Result<Cpu, CodegenError>) -> Result<Cpu, CodegenError> {
        match (name, env::var_os("RULEC_CPU").filter(|name| !name.is_empty())) {
            (None, Some(name)) => match find(&name.to_string_lossy()) {
                Err(CodegenError::Processor(why)) => refuse!(CodegenError::Processor, "RULEC_CPU: {why}"),
                found => found,
            },
            _ => find(name.unwrap_or("native")),
        }
    }

    pub fn name(&self) -> &str {
        self.name
    }

    /// `x86_64` or `aarch64`.
    pub fn architecture(&self) -> &str {
        self.architecture
    }

    pub fn is_foreign(&self) -> bool {
        self.architecture != consts::ARCH
    }

    /// The features that its code may use.
    pub fn required(&self) -> impl Iterator<Item = &str> {
        self.features.split(',').filter_map(|feature| feature.strip_prefix('+'))
    }

    fn lacking_in(&self, host: &Cpu) -> Option<String> {
        if self.architecture != host.architecture {
            return Some(format!("the {} instruction set", self.architecture));
        }
        self.required().find(|feature| !host.required().contains(feature)).map(Into::into)
    }

    pub fn cpu(&self) -> &str {
        &self.cpu
    }

    pub fn features(&self) -> &str {
        &self.features
    }

    /// Those of one core at 2.5 GHz that starts two multiply-adds in a cycle, at the share of that which products reach.
    pub fn rates(&self) -> Rates {
        let lanes = self.lanes(DType::F32) as u64;
        Rates { flops: 8 * lanes, bytes: 16, launch: 400, lanes, fuses: true, has_bf16: self.has_bf16() }
    }

    fn has_bf16(&self) -> bool {
        self.has("+avx512bf16") || self.has("+bf16")
    }

    /// Intel's CPUs with AMX are reported to take longer over a pair of bf16 than over two multiply-adds of f32.
    pub(crate) fn gains_by_bf16_pairs(&self) -> bool {
        self.has_bf16() && !self.has("+amx-bf16")
    }

    pub(crate) fn has(&self, feature: &str) -> bool {
        self.features.split(',').any(|present| present == feature)
    }

    pub(crate) fn vector_bits(&self) -> usize {
        [("+avx512f", 512), ("+avx", 256)].iter().find(|(feature, _)| self.has(feature)).map_or(128, |(_, bits)| *bits)
    }

    pub(crate) fn vector_registers(&self) -> usize {
        if self.has("+avx512f") || self.architecture == "aarch64" { 32 } else { 16 }
    }

    /// Narrow types get no more lanes than f32, which they are often computed in.
    pub(crate) fn lanes(&self, dtype: DType) -> usize {
        self.vector_bits() / dtype.bits().max(32)
    }
}
