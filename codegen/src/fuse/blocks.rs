//! `core.block_dot`: a stage that turns the left operand into codes, and a product of those with the weights' codes.

use rulec_ir::{Binary, DType, Dim, Fused, Graph};

use super::{Affine, Blocks, ByteProducts, Coding, Formula, Fusion, Kind, Multiplier, Op, Product, Right, View, Words};

/// For each node, whether a block product reads it as codes, scales or zeros.
pub fn panel_nodes(graph: &Graph) -> Vec<bool> {
    let mut panels = vec![false; graph.nodes.len()];
    let products =
        graph.nodes.iter().filter(|node| matches!(Fused::decode(node.op, &node.attrs), Some(Fused::BlockDot { .. })));
    products.flat_map(|node| node.reads().skip(1)).for_each(|value| panels[value.node.index()] = true);
    panels
}

/// The bytes along the last axis, which has four, as one word.
fn as_words(bytes: &Formula) -> Option<Formula> {
    let (view, last) = (bytes.as_view()?, bytes.shape.len() - 1);
    (view.dtype == DType::U8 && bytes.shape[last] == 4usize.into() && view.at.is_aligned(last, 4)).then_some(())?;
    let in_words = |size: &Dim| size.floor_div(&4usize.into());
    let at =
        Affine { offset: in_words(&view.at.offset), strides: view.at.strides[..last].iter().map(in_words).collect() };
    Some(Formula::load(View { dtype: DType::I32, at, ..*view }, &bytes.shape[..last]))
}

impl Fusion {
    /// The same elements, stored in row-major order for all their readers. A table of embeddings may be one of those.
    pub(super) fn in_panels(&mut self, x: &Formula) -> Formula {
        if let Some(words) = as_words(x) {
            let view = View { dtype: DType::U8, at: Affine::dense(&x.shape), ..self.copy(&words) };
            return Formula::load(view, &x.shape);
        }
        // A scale is often a bf16 weight over a power of two. Each step of a decoder reads them all.
        let constant = x.as_view().filter(|view| view.dtype == DType::F32).and_then(|view| self.constant_behind(view));
        let fits_bf16 = constant.is_some_and(|scales| scales.elements::<u32>().iter().all(|bits| bits & 0xffff == 0));
        let stored = self.copy(&if fits_bf16 { x.cast(DType::BF16) } else { x.clone() });
        Formula::load(stored, &x.shape).cast(x.dtype())
    }

    fn multiplier(&self, bits: usize) -> Multiplier {
        match self.abilities.byte_products {
            ByteProducts::Any => Multiplier::Bytes,
            ByteProducts::Small if bits < 8 => Multiplier::BytePairs,
            ByteProducts::Signed if bits < 8 => Multiplier::SignedBytes,
            _ => Multiplier::Halves,
        }
    }

    /// The operands after the first have been through [`Fusion::in_panels`].
    pub(super) fn block_dot(&mut self, operands: &[&Formula], bits: usize, shape: &[Dim]) -> Formula {
        let (a, scales) = (operands[0], operands[2].widened());
        let (rows, depth) = (Dim::product(&a.shape[..a.shape.len() - 1]), &a.shape[a.shape.len() - 1]);
        let size = depth.floor_div(&scales.shape[1]).as_usize().expect("a supported block has a fixed size");
        let coding = Coding { bits, size, multiplier: self.multiplier(bits) };
        let blocked = self.reshape(a, &[rows.clone(), scales.shape[1].clone(), size.into()]);
        let records = self.codes_of(blocked, coding);

        let codes = as_words(operands[1]).and_then(|words| words.as_view().cloned()).expect("panels are stored");
        let number = |value: f32| Formula::leaf(Op::Literal(value.to_bits().into()), DType::F32, &scales.shape);
        let shift = |zeros: &&Formula| {
            let share = zeros.cast(DType::F32).binary(Binary::Mul, &number(1.0 / coding.middle() as f32));
            share.binary(Binary::Sub, &number(1.0))
        };
        let shifts = operands.get(3).map(shift);
        let at = Affine { offset: Dim::ZERO, strides: vec![records.at.strides[0].clone(), Dim::ONE] };
        let product = Product {
            batch: vec![],
            rows: vec![rows],
            depth: vec![depth.floor_div(&coding.parts().into())],
            columns: shape[shape.len() - 1].clone(),
            left: View { at, ..records },
            right: Right::Blocks(Blocks { coding, codes, scales, shifts }),
            words: if coding.parts() == 2 { Words::Halves } else { Words::Bytes },
            row_axes: 0..1,
        };
        self.product(product, shape)
    }

    /// The records of `x`, which is over `[rows, blocks, size]`. Products of one operand share them.
    fn codes_of(&mut self, x: Formula, coding: Coding) -> View {
        let key = (x, coding);
        if let Some(records) = self.coded.get(&key) {
            return records.clone();
        }
        let records = self.allocate(DType::I32, &[&key.0.shape[..2], &[coding.record_words().into()]].concat());
        self.push(Kind::Encode(coding), key.0.clone(), records.clone());
        self.coded.insert(key, records.clone());
        records
    }
}
