//! The compile-time parameters of a node. One may be a graph, so this and `graph.rs` are one recursion.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{DType, Dim, Graph, Name, Tensor, Type};

/// A nested graph. Its inputs are its own parameters, then the outer values that it reads.
///
/// Regions compare by identity.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Region {
    pub graph: Arc<Graph>,
    /// How many of the graph's inputs, the last ones, are captured. See [`crate::Node::captures`].
    pub captures: usize,
}

impl Region {
    pub fn parameters(&self) -> usize {
        self.graph.inputs.len() - self.captures
    }
}

impl PartialEq for Region {
    fn eq(&self, other: &Region) -> bool {
        Arc::ptr_eq(&self.graph, &other.graph)
    }
}

impl Eq for Region {}

impl Hash for Region {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.graph).hash(state);
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Attr {
    Bool(bool),
    Int(Dim),
    /// The bits of an `f64`, so that attributes can be hashed. See [`Attr::float`].
    Float(u64),
    Str(Arc<str>),
    DType(DType),
    List(Arc<[Attr]>),
    Tensor(Tensor),
    Type(Type),
    Region(Region),
    /// An unknown op's attribute, in the encoding of the file that it came from.
    Opaque(#[serde(with = "crate::block")] Bytes),
}

impl Attr {
    pub fn int(value: i64) -> Attr {
        Attr::Int(value.into())
    }

    pub fn float(value: f64) -> Attr {
        Attr::Float(value.to_bits())
    }

    pub fn ints<T: Into<Dim>>(values: impl IntoIterator<Item = T>) -> Attr {
        Attr::List(values.into_iter().map(|value| Attr::Int(value.into())).collect())
    }

    pub fn as_dim(&self) -> Option<&Dim> {
        if let Attr::Int(dim) = self { Some(dim) } else { None }
    }

    pub fn as_int(&self) -> Option<i64> {
        self.as_dim()?.as_int()
    }

    pub fn as_float(&self) -> Option<f64> {
        if let Attr::Float(bits) = self { Some(f64::from_bits(*bits)) } else { None }
    }

    /// A float, or a fixed integer as one.
    pub fn as_number(&self) -> Option<f64> {
        self.as_float().or(self.as_int().map(|whole| whole as f64))
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Attr::Str(text) = self { Some(text) } else { None }
    }

    pub fn as_list(&self) -> Option<&[Attr]> {
        if let Attr::List(items) = self { Some(items) } else { None }
    }

    /// Whether any dimension in it passes `test`, in the attributes of a region's nodes too.
    pub fn any_dim(&self, test: &impl Fn(&Dim) -> bool) -> bool {
        match self {
            Attr::Int(dim) => test(dim),
            Attr::List(items) => items.iter().any(|item| item.any_dim(test)),
            Attr::Type(ty) => ty.dims().iter().any(test),
            Attr::Region(region) => region.graph.nodes.iter().any(|node| node.attrs.any_dim(test)),
            _ => false,
        }
    }

    /// A region keeps its identity unless an attribute inside it changes.
    pub fn map_dims(&self, map: &impl Fn(&Dim) -> Dim) -> Attr {
        match self {
            _ if !self.any_dim(&|dim| dim.as_int().is_none() && map(dim) != *dim) => self.clone(),
            Attr::Int(dim) => Attr::Int(map(dim)),
            Attr::List(items) => Attr::List(items.iter().map(|item| item.map_dims(map)).collect()),
            Attr::Type(ty) => Attr::Type(ty.map_dims(map)),
            Attr::Region(region) => Attr::Region(Region { graph: region.graph.map_dims(map).into(), ..*region }),
            _ => self.clone(),
        }
    }
}

/// Attributes by name, in the order of their names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Attrs(Vec<(Name, Attr)>);

impl Attrs {
    pub fn get(&self, name: &str) -> Option<&Attr> {
        self.0.iter().find(|(key, _)| key.as_str() == name).map(|(_, attr)| attr)
    }

    pub fn set(&mut self, name: impl Into<Name>, attr: Attr) {
        let name = name.into();
        match self.0.binary_search_by_key(&name, |(key, _)| *key) {
            Ok(at) => self.0[at].1 = attr,
            Err(at) => self.0.insert(at, (name, attr)),
        }
    }

    pub fn remove(&mut self, name: &str) -> Option<Attr> {
        let at = self.0.iter().position(|(key, _)| key.as_str() == name)?;
        Some(self.0.remove(at).1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Name, &Attr)> {
        self.0.iter().map(|(name, attr)| (*name, attr))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The regions, in the order in which their captures are listed.
    pub fn regions(&self) -> impl Iterator<Item = (Name, &Region)> {
        self.iter().filter_map(|(name, attr)| if let Attr::Region(region) = attr { Some((name, region)) } else { None })
    }

    pub fn any_dim(&self, test: &impl Fn(&Dim) -> bool) -> bool {
        self.iter().any(|(_, attr)| attr.any_dim(test))
    }

    pub fn map_dims(&self, map: &impl Fn(&Dim) -> Dim) -> Attrs {
        Attrs(self.iter().map(|(name, attr)| (name, attr.map_dims(map))).collect())
    }
}

impl<N: Into<Name>> FromIterator<(N, Attr)> for Attrs {
    fn from_iter<I: IntoIterator<Item = (N, Attr)>>(pairs: I) -> Attrs {
        let mut attrs = Attrs::default();
        pairs.into_iter().for_each(|(name, attr)| attrs.set(name, attr));
        attrs
    }
}
