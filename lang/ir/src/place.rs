//! What a node's `device` text means.

use std::fmt;
use std::str::FromStr;

use crate::{Name, Node, OpError, refuse};

/// One device of a kind, such as `cuda:1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct DeviceName {
    /// In lower case.
    pub kind: Name,
    pub ordinal: u32,
}

/// A device, a cluster, or both, as in `cpu:0/cluster:head`. TensorFlow's device names read too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Place {
    pub device: Option<DeviceName>,
    pub cluster: Option<Name>,
}

impl DeviceName {
    pub fn first(kind: &str) -> DeviceName {
        DeviceName { kind: kind.into(), ordinal: 0 }
    }

    pub fn host() -> DeviceName {
        DeviceName::first("cpu")
    }

    /// Where a node runs op by op, with nothing compiled.
    pub fn evaluator() -> DeviceName {
        DeviceName::first("reference")
    }

    /// Whether it has memory of its own.
    pub fn is_accelerator(self) -> bool {
        self.kind != "cpu" && self.kind != "reference"
    }

    pub fn is_gpu(self) -> bool {
        self.kind == "cuda" || self.kind == "cuda-sim"
    }

    /// A letter, then letters, digits, `_` and `-`.
    pub fn is_kind(text: &str) -> bool {
        text.starts_with(|first: char| first.is_ascii_alphabetic())
            && text.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-".contains(letter))
    }
}

impl Place {
    pub fn of(node: &Node) -> Result<Place, OpError> {
        let parsed = node.device.map_or(Ok(Place::default()), |text| text.parse());
        parsed.map_err(|error| OpError(format!("{}: {error}", node.describe())))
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
            let (true, Ok(ordinal), None) = (DeviceName::is_kind(kind), ordinal, place.device) else {
                refuse!("`{text}` is not the name of a device, such as `cpu`, `cuda:1` or `/device:GPU:0`");
            };
            let kind = kind.to_ascii_lowercase();
            place.device = Some(DeviceName { kind: kind.strip_prefix("xla_").unwrap_or(&kind).into(), ordinal });
        }
        Ok(place)
    }
}

impl fmt::Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.ordinal == 0 { write!(f, "{}", self.kind) } else { write!(f, "{}:{}", self.kind, self.ordinal) }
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
