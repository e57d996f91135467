//! `rulec run`, and the session that `rulec bench` runs too.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::commands::Run;
use super::flags::Execution;
use super::models::screen;
use super::progress;
use super::terminal::{print, tell, warn};
use crate::tools::{DataSet, data_sets, write_outputs};
use crate::{DType, Datum, Error, ErrorKind, Jit, Model, Session, Tensor};

/// A tensor with no more elements than this is shown in full.
const SHOWN: usize = 8;

impl Execution {
    pub fn session(&self) -> Result<Session, Error> {
        let model = Model::load(&self.source.model, &screen(&self.passes, &self.source)?)?;
        progress::doing("compiling");
        let session = model.session(&self.session_options())?;
        progress::doing("running");
        session.report().filter(|_| !self.is_lazy()).into_iter().for_each(warn);
        Ok(session)
    }

    fn is_lazy(&self) -> bool {
        self.placing.options().jit == Jit::Lazy
    }

    /// Says what has been compiled since the last call.
    pub fn log(&self, session: &Session) {
        session.take_compile_log().iter().filter(|_| self.log_compiles).for_each(|line| tell(&format!("{line}\n")));
    }

    /// Says what a lazy session had not yet found out when it opened.
    pub fn finish(&self, session: &Session) -> Result<(), Error> {
        session.wait_until_compiled()?;
        session.report().filter(|_| self.is_lazy()).into_iter().for_each(warn);
        self.log(session);
        Ok(())
    }

    pub fn data_sets(&self, session: &Session) -> Result<Vec<DataSet<'_>>, Error> {
        data_sets(session, &self.data, &self.inputs, self.seed.unwrap_or(0))
    }
}

pub fn run(arguments: &Run) -> Result<(), Error> {
    let folders = arguments.out.as_ref().map(|out| out_folders(out, &arguments.execution.data)).transpose()?;
    let session = arguments.execution.session()?;
    let sets = arguments.execution.data_sets(&session)?;
    for (index, set) in sets.iter().enumerate() {
        let outputs = set.run(&session, None)?;
        arguments.execution.log(&session);
        if let Some(folders) = &folders {
            write_outputs(&session, &folders[index], &outputs)?;
        }
        let heading = set.folder.filter(|_| sets.len() > 1).map(|folder| format!("{}\n", folder.display()));
        let indent = if heading.is_some() { "  " } else { "" };
        let lines =
            session.output_names().zip(&outputs).map(|(name, datum)| format!("{indent}{name}: {}\n", summary(datum)));
        print(&heading.into_iter().chain(lines).collect::<String>())?;
    }
    arguments.execution.finish(&session)?;
    arguments.save.iter().try_for_each(|path| session.save_variables(path))
}

/// Where the results of each data set go.
fn out_folders(out: &Path, data: &[PathBuf]) -> Result<Vec<PathBuf>, Error> {
    if data.len() <= 1 {
        return Ok(vec![out.into()]);
    }
    let name = |folder: &PathBuf| {
        let resolved = if folder.file_name().is_some() { None } else { folder.canonicalize().ok() };
        out.join(resolved.as_ref().unwrap_or(folder).file_name().unwrap_or_default())
    };
    // The same folder may be run twice, as a model with variables needs.
    if let Some(shared) = data.iter().unique().map(name).duplicates().next() {
        let clash =
            format!("two `--data` folders have the same name, so both would be written to {}", shared.display());
        return Err(Error::new(ErrorKind::Argument, clash));
    }
    Ok(data.iter().map(name).collect())
}

fn summary(datum: &Datum) -> String {
    match datum {
        Datum::Tensor(tensor) => format!("{}{}", tensor.ty(), contents(tensor).unwrap_or_default()),
        Datum::Resident(_) => datum.ty().to_string(),
        Datum::Sequence(items) => format!("a sequence of {}", items.len()),
        Datum::Map { keys, .. } => format!("a map of {}", keys.len()),
        Datum::Optional(item) => item.as_deref().map_or("none".into(), summary),
    }
}

fn contents(tensor: &Tensor) -> Option<String> {
    let dtype = tensor.dtype();
    if dtype == DType::String {
        let shown = tensor.strings().iter().take(SHOWN).map(|text| format!("{:?}", String::from_utf8_lossy(text)));
        return Some(format!(" = [{}]", shown.chain((tensor.len() > SHOWN).then(|| "..".into())).join(", ")));
    }
    if tensor.len() <= SHOWN {
        let elements = match dtype {
            DType::Bool => tensor.bytes().iter().map(|&flag| flag != 0).join(", "),
            DType::U64 => tensor.elements::<u64>().iter().join(", "),
            _ if dtype.is_int() => tensor.to_i64s().ok()?.iter().join(", "),
            _ => tensor.to_f64s().ok()?.into_iter().map(|value| number(value, dtype)).join(", "),
        };
        return Some(format!(" = [{elements}]"));
    }
    let mut values = tensor.to_f64s().ok()?;
    values.retain(|value| !value.is_nan());
    let nans = Some(tensor.len() - values.len()).filter(|&count| count > 0).map(|count| format!(", {count} NaN"));
    let Some((min, max)) = values.iter().copied().minmax().into_option() else { return nans };
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    let [min, max] = [min, max].map(|value| number(value, dtype));
    Some(format!(", min {min}, mean {}, max {max}{}", number(mean, DType::F32), nans.unwrap_or_default()))
}

fn number(value: f64, dtype: DType) -> String {
    match dtype {
        DType::F64 => format!("{value:?}"),
        _ if dtype.is_float() => format!("{:?}", value as f32),
        _ => value.to_string(),
    }
}
