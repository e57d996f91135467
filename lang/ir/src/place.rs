//! What a node's `device` text means.

use std::fmt;
use std::str::FromStr;

use crate::{Name, Node, OpError, refuse};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DeviceKind {
    Cpu,
    /// Where a node runs op by op, with nothing compiled.
    Evaluator,
    Cuda,
    CudaSim,
    /// TensorFlow's `GPU`, which is the session's own if it has one.
    AnyGpu,
    /// A plug-in's, or one that nobody has. In lower case.
    Other(Name),
}

/// One device of a kind, such as `cuda:1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DeviceName {
    pub kind: DeviceKind,
    pub ordinal: u32,
}

/// A device, a cluster, or both, as in `cpu:0/cluster:head`. TensorFlow's device names read too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Place {
    pub device: Option<DeviceName>,
    pub cluster: Option<Name>,
}

impl DeviceKind {
    pub fn word(self) -> &'static str {
        match self {
            DeviceKind::Cpu => "cpu",
            DeviceKind::Evaluator => "reference",
            DeviceKind::Cuda => "cuda",
            DeviceKind::CudaSim => "cuda-sim",
            DeviceKind::AnyGpu => "gpu",
            DeviceKind::Other(name) => name.as_str(),
        }
    }

    /// `None` unless it is a letter, then letters, digits, `_` and `-`.
    pub fn named(text: &str) -> Option<DeviceKind> {
        use DeviceKind::{AnyGpu, Cpu, Cuda, CudaSim, Evaluator, Other};
        let is_word = text.starts_with(|first: char| first.is_ascii_alphabetic())
            && text.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-".contains(letter));
        let lower = is_word.then(|| text.to_ascii_lowercase())?;
        let word = lower.strip_prefix("xla_").unwrap_or(&lower);
        let own = [Cpu, Evaluator, Cuda, CudaSim, AnyGpu].into_iter().find(|kind| kind.word() == word);
        Some(own.unwrap_or_else(|| Other(word.into())))
    }

    pub const fn first(self) -> DeviceName {
        DeviceName { kind: self, ordinal: 0 }
    }
}

impl DeviceName {
    pub const HOST: DeviceName = DeviceKind::Cpu.first();
    pub const EVALUATOR: DeviceName = DeviceKind::Evaluator.first();

    /// Whether it has memory of its own.
    pub fn is_accelerator(self) -> bool {
        !matches!(self.kind, DeviceKind::Cpu | DeviceKind::Evaluator)
    }

    pub fn is_gpu(self) -> bool {
        matches!(self.kind, DeviceKind::Cuda | DeviceKind::CudaSim)
    }

    /// For listing devices by their names.
    pub fn sort_key(self) -> (&'static str, u32) {
        (self.kind.word(), self.ordinal)
    }
}

impl Place {
    pub fn of(node: &Node) -> Result<Place, OpError> {
        let parsed = node.device.map_or(Ok(Place::default()), |text| text.parse());
        parsed.map_err(|error: OpError| error.at(node.describe()))
    }

    pub fn on(device: DeviceName) -> Place {
        Place { device: Some(device), cluster: None }
    }

    /// The `device` of a node that is here.
    pub fn label(self) -> Option<Name> {
        (self != Place::default()).then(|| self.to_string().as_str().into())
    }
}

impl FromStr for Place {
    type Err = OpError;

    fn from_str(text: &str) -> Result<Place, OpError> {
        let mut place = Place::default();
        for part in text.split('/').filter(|part| !part.is_empty()) {
            let (kind, ordinal) = match part.split_once(':') {
                // All devices are of this process.
                Some(("job" | "replica" | "task", _)) => continue,
                Some(("cluster", name)) if !name.is_empty() => {
                    place.cluster = Some(name.into());
                    continue;
                }
                Some(("device", rest)) => rest.split_once(':').unwrap_or((rest, "0")),
                other => other.unwrap_or((part, "0")),
            };
            let ordinal = if ordinal == "*" { Ok(0) } else { ordinal.parse() };
            let (Some(kind), Ok(ordinal), None) = (DeviceKind::named(kind), ordinal, place.device) else {
                refuse!("`{text}` is not the name of a device, such as `cpu`, `cuda:1` or `/device:GPU:0`");
            };
            place.device = Some(DeviceName { kind, ordinal });
        }
        Ok(place)
    }
}

impl fmt::Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.ordinal == 0 {
            f.write_str(self.kind.word())
        } else {
            write!(f, "{}:{}", self.kind.word(), self.ordinal)
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.device.iter().try_for_each(|device| write!(f, "{device}"))?;
        self.cluster.iter().try_for_each(|name| write!(f, "/cluster:{name}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_has_one_meaning() {
        let meaning = |text: &str| text.parse::<Place>().map(|place| place.to_string()).ok();
        for (text, wanted) in [
            ("/job:localhost/replica:0/task:0/device:CPU:0", "cpu"),
            ("/device:XLA_GPU:*", "gpu"),
            ("/gpu:1", "gpu:1"),
            ("/job:worker", ""),
            ("cuda-sim:2/cluster:head", "cuda-sim:2/cluster:head"),
            ("/cluster:a:b", "/cluster:a:b"),
        ] {
            assert_eq!(meaning(text).as_deref(), Some(wanted));
        }
        for text in ["cpu:x", "cpu/gpu", "my device", "cluster:", "device:", "cpu:-1"] {
            assert_eq!(meaning(text), None, "{text}");
        }
    }
}
