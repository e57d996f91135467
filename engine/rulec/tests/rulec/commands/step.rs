//! One thing that a scenario does.

use itertools::Itertools;
use rulec::Tensor;

use super::expectation::Expectation;
use super::script::{Line, is_remark};
use crate::workspace::Workspace;

#[derive(Clone)]
pub enum Step {
    File(String, Vec<u8>),
    Tensor { file: String, name: String, tensor: Tensor },
    Command(String, Vec<Expectation>),
    Values(String, Vec<f64>),
    Compare { files: [String; 2], agree: bool, tolerance: f64, is_relative: bool },
}

impl Step {
    pub fn parse(word: &str, rest: &str, body: &[Line]) -> Option<Step> {
        let lines = body.iter().map(|(_, text)| text.as_str());
        let details: Vec<&str> = lines.clone().filter(|text| !is_remark(text)).collect();
        Some(match (word, &rest.split(' ').collect_vec()[..]) {
            ("$", _) => Step::Command(rest.into(), Expectation::parse_all(&details)?),
            ("file", &[file]) => {
                Step::File(file.into(), format!("{}\n", lines.format("\n").to_string().trim_end()).into())
            }
            _ if !details.is_empty() => return None,
            ("tensor", &[file, ..]) => {
                let declared = rest.split_once(' ')?.1;
                let (name, value) = declared.split_once(": ").unwrap_or(("", declared));
                Step::Tensor { file: file.into(), name: name.into(), tensor: tensor(value)? }
            }
            ("floats", &[found, sign @ ("=" | "!="), wanted, "within", bound]) => {
                let is_relative = bound.ends_with('%');
                let tolerance = bound.trim_end_matches('%').parse().ok()?;
                Step::Compare { files: [found.into(), wanted.into()], agree: sign == "=", tolerance, is_relative }
            }
            ("floats", &[file, "=", ..]) => {
                Step::Values(file.into(), serde_json::from_str(rest.split_once('=')?.1).ok()?)
            }
            _ => return None,
        })
    }

    pub fn run(&self, workspace: &Workspace) -> Result<(), String> {
        let floats = |file: &str| workspace.try_floats(file);
        match self {
            Step::File(file, contents) => workspace.write(file, contents),
            Step::Tensor { file, tensor, .. } if !file.ends_with(".pb") => workspace.write(file, tensor.bytes()),
            Step::Tensor { file, name, tensor } => workspace.write_tensor(file, name, tensor.clone()),
            Step::Command(line, expectations) => {
                let output = workspace.shell(line).output().unwrap();
                let [out, err] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
                if let Some(unmet) = expectations.iter().find(|one| !one.holds(output.status, &out, &err)) {
                    return Err(format!("expected {unmet:?}\n$ {line}\n{out}{err}{}", output.status));
                }
            }
            Step::Values(file, wanted) if floats(file)? == *wanted => {}
            Step::Values(file, wanted) => return Err(format!("{file} is {:?}, not {wanted:?}", floats(file)?)),
            Step::Compare { files: [pattern, other], agree, tolerance, is_relative } => {
                let bound = |wanted: f64| if *is_relative { tolerance / 100.0 * wanted.abs() } else { *tolerance };
                let is_close = |(a, b): (&f64, &f64)| a == b || (a - b).abs() < bound(*b);
                for file in workspace.output_of(&format!("echo {pattern}")).split_whitespace() {
                    let (found, wanted) = (floats(file)?, floats(other)?);
                    if *agree != (found.len() == wanted.len() && found.iter().zip(&wanted).all(is_close)) {
                        return Err(format!("{file} is {found:?}, and {other} is {wanted:?}"));
                    }
                }
            }
        }
        Ok(())
    }
}

/// From text such as `f32[3, 2] = [1, 2]`. The values repeat until they fill the shape.
fn tensor(text: &str) -> Option<Tensor> {
    let (declared, values) = text.split_once(" = ")?;
    let (dtype, shape) = declared.split_at(declared.find('[')?);
    let (shape, values): (Vec<usize>, Vec<f64>) =
        (serde_json::from_str(shape).ok()?, serde_json::from_str(values).ok()?);
    let count = shape.iter().product();
    let filled = values.iter().cycle().take(count);
    Some(match dtype {
        _ if values.len() > count || (values.is_empty() && count > 0) => return None,
        "f32" => Tensor::new(shape, filled.map(|&value| value as f32).collect()),
        "i32" => Tensor::new(shape, filled.map(|&value| value as i32).collect()),
        "i64" => Tensor::new(shape, filled.map(|&value| value as i64).collect()),
        _ => return None,
    })
}
