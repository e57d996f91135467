//! What a command must give.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use serde_json::Value;

#[derive(Clone, Debug)]
pub enum Expectation {
    Exit(i32),
    Signal(i32),
    ExactOut(String),
    NoErr,
    Out(String),
    Err(String),
    Json(String, Option<Value>),
    JsonAbove(String, f64),
    Not(Box<Expectation>),
}

impl Expectation {
    pub fn parse_all(lines: &[&str]) -> Option<Vec<Expectation>> {
        let (exact, others): (Vec<&str>, Vec<&str>) = lines.iter().partition(|line| line.starts_with('|'));
        let mut all: Vec<_> = others.into_iter().map(Self::parse).collect::<Option<_>>()?;
        if !all.iter().any(|one| matches!(one, Self::Exit(_) | Self::Signal(_))) {
            all.insert(0, Self::Exit(0));
        }
        if !exact.is_empty() {
            all.push(Self::ExactOut(exact.iter().map(|line| format!("{}\n", line.get(2..).unwrap_or(""))).collect()));
        }
        Some(all)
    }

    fn parse(line: &str) -> Option<Expectation> {
        let text = |text: &str| if text.starts_with('"') { serde_json::from_str(text).ok() } else { Some(text.into()) };
        Some(match line.trim_end().split_once(' ')? {
            ("exit", code) => Self::Exit(code.parse().ok()?),
            ("signal", number) => Self::Signal(number.parse().ok()?),
            ("no", "out") => Self::ExactOut(String::new()),
            ("no", "err") => Self::NoErr,
            ("out:", part) => Self::Out(text(part)?),
            ("err:", part) => Self::Err(text(part)?),
            ("not", other) => Self::Not(Box::new(Self::parse(other)?)),
            ("json", claim) => match claim.splitn(3, ' ').collect::<Vec<_>>()[..] {
                [pointer] => Self::Json(pointer.into(), None),
                [pointer, "=", value] => Self::Json(pointer.into(), Some(serde_json::from_str(value).ok()?)),
                [pointer, ">", bound] => Self::JsonAbove(pointer.into(), bound.parse().ok()?),
                _ => return None,
            },
            _ => return None,
        })
    }

    pub fn holds(&self, status: ExitStatus, out: &str, err: &str) -> bool {
        let json = |pointer: &str| serde_json::from_str::<Value>(out).ok()?.pointer(pointer).cloned();
        match self {
            Self::Exit(code) => status.code() == Some(*code),
            Self::Signal(number) => status.signal() == Some(*number),
            Self::ExactOut(text) => out == text,
            Self::NoErr => err.is_empty(),
            Self::Out(part) => out.contains(part),
            Self::Err(part) => err.contains(part),
            Self::Json(pointer, None) => json(pointer).is_some(),
            Self::Json(pointer, value) => json(pointer) == *value,
            Self::JsonAbove(pointer, bound) => {
                json(pointer).is_some_and(|it| it.is_f64() && it.as_f64() > Some(*bound))
            }
            Self::Not(other) => !other.holds(status, out, err),
        }
    }
}
