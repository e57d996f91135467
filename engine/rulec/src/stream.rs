//! Runs that each start from what the one before left.

use std::borrow::Borrow;

use rulec_ir::{Datum, refuse};
use rulec_runtime::{Caches, IN_PLACE, Profile};

use crate::session::{input_position, output_position};
use crate::{Error, Session};

/// A session whose runs carry some of their outputs over to inputs of the next, as a decoder does with its keys and values.
/// An output that extends its input is updated where it lies, so a run does not copy what the earlier ones stored.
///
/// ```
/// # use rulec::*;
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("model.graph");
/// std::fs::write(&path, "use onnx
///     graph(x: f32[L], past: f32[P]) -> (total, present) {
///         let present = Concat(past, x, axis = 0)
///         ReduceSum(present), present
///     }")?;
/// let session = Model::load(&path, &Options::default())?.session(&SessionOptions::default())?;
/// let mut stream = session.stream([("present", "past")], [("past", Tensor::vector(vec![1.0f32]))])?;
/// stream.run([("x", Tensor::vector(vec![2.0f32, 3.0]))])?;
///
/// let mut beam = stream.try_clone()?;
/// assert_eq!(beam.run([("x", Tensor::vector(vec![4.0f32]))])?, [Tensor::vector(vec![10.0f32]).into()]);
/// assert_eq!(stream.read("past")?, Tensor::vector(vec![1.0f32, 2.0, 3.0]).into());
/// stream.reset();
/// assert_eq!(stream.read("past")?, Tensor::vector(vec![1.0f32]).into());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Stream<S> {
    session: S,
    /// The position of each input that is carried, and of its output.
    pairs: Vec<(usize, usize)>,
    start: Vec<Carried>,
    carried: Vec<Carried>,
    caches: Caches,
}

#[derive(Clone)]
enum Carried {
    /// The next run must be given it, unless the input has a default.
    Nothing,
    Value(Datum),
    Cached,
}

impl Session {
    /// `carry` pairs the name of an output with that of the input which it feeds in the next run. `start` has first values
    /// for those inputs, by their names.
    pub fn stream<N: AsRef<str>, D: Into<Datum>>(
        &self,
        carry: impl IntoIterator<Item = (N, N)>,
        start: impl IntoIterator<Item = (N, D)>,
    ) -> Result<Stream<&Session>, Error> {
        Stream::new(self, carry, start)
    }
}

impl<S: Borrow<Session>> Stream<S> {
    /// As [`Session::stream`], for a session that is held in any way, such as by an `Arc`.
    pub fn new<N: AsRef<str>, D: Into<Datum>>(
        session: S,
        carry: impl IntoIterator<Item = (N, N)>,
        start: impl IntoIterator<Item = (N, D)>,
    ) -> Result<Stream<S>, Error> {
        let (graph, mut pairs) = (session.borrow().inner.graph(), Vec::<(usize, usize)>::new());
        for (output, input) in carry {
            let (output, input) = (output.as_ref(), input.as_ref());
            let pair = (input_position(graph, input)?, output_position(graph, output)?);
            if pairs.iter().any(|other| other.0 == pair.0 || other.1 == pair.1) {
                refuse!(Error::argument, "`{output}` cannot feed `{input}`, as one of them is carried already");
            }
            let (wanted, given) = (&graph.inputs[pair.0].declared, &graph[graph.outputs[pair.1].value].ty);
            let ranks = wanted.as_tensor().zip(given.as_tensor()).map(|(a, b)| (a.rank(), b.rank()));
            if wanted.dtype().zip(given.dtype()).is_some_and(|(a, b)| a != b) || ranks.is_some_and(|(a, b)| a != b) {
                refuse!(
                    Error::argument,
                    "the output `{output}` is {given}, and cannot feed `{input}`, which is {wanted}"
                );
            }
            pairs.push(pair);
        }
        let empty = vec![Carried::Nothing; pairs.len()];
        let mut stream = Stream { session, pairs, start: empty, carried: vec![], caches: Caches::default() };
        for (name, value) in start {
            let place = stream.place_of(name.as_ref())?;
            stream.start[place] = Carried::Value(value.into());
        }
        stream.reset();
        Ok(stream)
    }

    fn place_of(&self, input: &str) -> Result<usize, Error> {
        let position = input_position(self.session.borrow().inner.graph(), input)?;
        let place = self.pairs.iter().position(|pair| pair.0 == position);
        place.ok_or_else(|| Error::argument(format!("no output is carried to the input `{input}`")))
    }

    /// The names of the outputs that are not carried, which a run gives.
    pub fn output_names(&self) -> impl Iterator<Item = &str> {
        let outputs = self.session.borrow().output_names().enumerate();
        outputs.filter(|(position, _)| self.pairs.iter().all(|pair| pair.1 != *position)).map(|(_, name)| name)
    }

    /// Runs the model on the inputs that are not carried, and gives the outputs that are not. A carried input that is
    /// given too takes the place of what the stream has for it.
    pub fn run<N: AsRef<str>, D: Into<Datum>>(
        &mut self,
        inputs: impl IntoIterator<Item = (N, D)>,
    ) -> Result<Vec<Datum>, Error> {
        self.run_profiled(inputs, &[], || false, None)
    }

    /// As [`Stream::run`], with the `stop` of [`Session::run_until`]. It adds to `profile` the time of each thing it does.
    /// `staying` is as for [`Session::run_profiled`], by the positions of the session's outputs.
    #[doc(hidden)]
    pub fn run_profiled<N: AsRef<str>, D: Into<Datum>>(
        &mut self,
        inputs: impl IntoIterator<Item = (N, D)>,
        staying: &[bool],
        stop: impl Fn() -> bool,
        profile: Profile,
    ) -> Result<Vec<Datum>, Error> {
        let session = self.session.borrow();
        let (mut data, mut cached, may_keep) = (session.placed(inputs)?, vec![], session.inner.may_keep());
        for (&(input, _), carried) in self.pairs.iter().zip(&self.carried) {
            match (&data[input], carried) {
                (Some(_), _) | (None, Carried::Nothing) => {}
                (None, Carried::Value(value)) if may_keep => data[input] = Some(value.clone().into_resident()),
                (None, Carried::Value(value)) => data[input] = Some(value.clone()),
                (None, Carried::Cached) => {
                    self.check_cache(input)?;
                    data[input] = Some(IN_PLACE);
                    cached.push(input);
                }
            }
        }
        let data = session.completed(data)?;
        let mut staying = staying.to_vec();
        staying.resize(session.inner.graph().outputs.len(), false);
        self.pairs.iter().for_each(|&(_, output)| staying[output] = true);
        let exchange = || self.exchange(data, &cached, &staying, profile);
        let (outputs, carried) = rulec_ir::interrupt::watching(&stop, exchange)?;
        self.carried = carried;
        let is_carried = |position| self.pairs.iter().any(|pair| pair.1 == position);
        Ok(outputs.into_iter().enumerate().filter(|output| !is_carried(output.0)).map(|output| output.1).collect())
    }

    /// `data` lacks the inputs that are `cached`. Gives all the outputs, and what is carried.
    fn exchange(
        &mut self,
        mut data: Vec<Datum>,
        cached: &[usize],
        staying: &[bool],
        mut profile: Profile,
    ) -> Result<(Vec<Datum>, Vec<Carried>), Error> {
        let session = self.session.borrow();
        if let Some((program, pool)) = session.inner.sharer()? {
            data.iter_mut().try_for_each(Datum::fetch)?;
            if let Some(outcome) = self.caches.step(program, pool, &self.pairs, &mut data, profile.as_deref_mut()) {
                outcome?;
                return Ok(self.take_carried(data, true));
            }
        }
        for &input in cached {
            data[input] = self.cached(input)?;
        }
        let mut outputs = session.run_keeping(data, staying, profile)?;
        self.pairs.iter().try_for_each(|&(_, output)| outputs[output].make_lasting())?;
        Ok(self.take_carried(outputs, false))
    }

    fn check_cache(&self, input: usize) -> Result<(), Error> {
        if self.caches.are_spoilt() {
            let name = &self.session.borrow().inner.graph().inputs[input].name;
            refuse!(Error::argument, "a step failed and may have moved the rows of `{name}`; reset the stream");
        }
        Ok(())
    }

    fn cached(&self, input: usize) -> Result<Datum, Error> {
        self.check_cache(input)?;
        Ok(self.caches.read(input).expect("a step has kept it")?.into())
    }

    fn take_carried(&self, mut outputs: Vec<Datum>, has_cached: bool) -> (Vec<Datum>, Vec<Carried>) {
        let take = |&(_, output): &(usize, usize)| match std::mem::replace(&mut outputs[output], IN_PLACE) {
            Datum::Optional(None) if has_cached => Carried::Cached,
            Datum::Tensor(tensor) if tensor.dtype() != crate::DType::String && tensor.bytes().is_unique() => {
                Carried::Value(tensor.into())
            }
            // It may be one of the inputs, whose memory the caller has only lent.
            other => Carried::Value(other.unshared()),
        };
        let carried = self.pairs.iter().map(take).collect();
        (outputs, carried)
    }

    /// What the next run will take for a carried input.
    pub fn read(&self, input: &str) -> Result<Datum, Error> {
        let place = self.place_of(input)?;
        let position = self.pairs[place].0;
        match (&self.carried[place], &self.session.borrow().inner.graph().inputs[position].default) {
            (Carried::Value(value), _) => Ok(value.fetched()?),
            (Carried::Cached, _) => self.cached(position),
            (Carried::Nothing, Some(default)) => Ok(default.clone().into()),
            (Carried::Nothing, None) => refuse!(Error::argument, "the stream has no value for `{input}` yet"),
        }
    }

    /// Goes back to the first values.
    pub fn reset(&mut self) {
        (self.carried, self.caches) = (self.start.clone(), Caches::default());
    }

    /// A stream that goes on by itself from where this one is, as a beam does.
    pub fn try_clone(&self) -> Result<Stream<S>, Error>
    where
        S: Clone,
    {
        let (session, pairs, caches) = (self.session.clone(), self.pairs.clone(), self.caches.try_clone()?);
        Ok(Stream { session, pairs, start: self.start.clone(), carried: self.carried.clone(), caches })
    }
}
