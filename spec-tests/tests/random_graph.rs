//! Seeded graphs of ONNX ops, as graph text. They are made of what the standard rules look for, and of near misses.

use fastrand::Rng;

type Shape = Vec<String>;

pub struct Generator {
    random: Rng,
    shapes: Vec<Shape>,
    lines: Vec<String>,
}

fn list<T: ToString>(items: &[T]) -> String {
    format!("[{}]", items.iter().map(T::to_string).collect::<Vec<_>>().join(", "))
}

/// A graph of the input `v0`, and that input's shape, in which `B` and `S` are symbols.
pub fn random_graph(seed: u64) -> (String, Shape) {
    let mut random = Rng::with_seed(seed);
    let shapes: [&[&str]; 4] = [&["B", "S", "12"], &["B", "4", "6", "6"], &["S", "8"], &["B", "3", "S", "20"]];
    let input: Shape = shapes[random.usize(..shapes.len())].iter().map(|size| size.to_string()).collect();
    let mut generator = Generator { random, shapes: vec![input.clone()], lines: vec![] };
    while generator.shapes.len() < 14 {
        generator.grow();
    }
    let last = generator.shapes.len() - 1;
    let outputs = [last, last - 1, generator.random.usize(1..last)].map(|value| format!("v{value}")).join(", ");
    (format!("use onnx\ngraph(v0: f32{}) {{\n{}    {outputs}\n}}\n", list(&input), generator.lines.concat()), input)
}

impl Generator {
    fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.random.usize(..choices.len())]
    }

    fn weights(&mut self, shape: &[String]) -> String {
        format!("seeded(f32, {}, {})", list(shape), self.random.u16(..))
    }

    /// A constant that broadcasts along one fixed axis of `shape`, or a scalar.
    fn constant(&mut self, shape: &Shape) -> String {
        let axis = self.random.usize(..shape.len());
        if shape[axis].parse::<usize>().is_err() || self.random.bool() {
            return self.pick(&["0.5", "2", "1", "-3", "0.125"]).into();
        }
        self.weights(&[vec![shape[axis].clone()], vec!["1".into(); shape.len() - axis - 1]].concat())
    }

    fn define(&mut self, expression: String, shape: Shape) {
        self.lines.push(format!("    let v{} = {expression}\n", self.shapes.len()));
        self.shapes.push(shape);
    }

    /// Adds a value or a few, if the op drawn suits the operand drawn.
    fn grow(&mut self) {
        let at = self.shapes.len() - 1 - self.random.usize(..self.shapes.len().min(2));
        let (x, shape) = (format!("v{at}"), self.shapes[at].clone());
        let (rank, axis) = (shape.len(), self.random.usize(..shape.len()));
        let fixed = |axis: usize| shape[axis].parse::<usize>().ok();
        let with = |axis: usize, sizes: &[String]| [&shape[..axis], sizes, &shape[axis + 1..]].concat();
        let twins: Vec<usize> = (0..self.shapes.len()).filter(|&other| self.shapes[other] == shape).collect();
        let twin = format!("v{}", twins[self.random.usize(..twins.len())]);
        let (expression, result) = match self.random.usize(..18) {
            0 => (format!("{}({x})", self.pick(&["Relu", "Tanh", "Neg", "Sigmoid", "Abs", "Identity"])), shape),
            1 | 2 => (format!("{x} {} {}", self.pick(&["*", "+", "-", "*"]), self.constant(&shape)), shape),
            3 => (format!("{x} {} {twin}", self.pick(&["*", "+"])), shape),
            4 => (format!("{x} / {}", self.pick(&["4", "1", "3"])), shape),
            5..=7 => {
                let mut perm: Vec<usize> = (0..rank).collect();
                self.random.shuffle(&mut perm);
                (
                    format!("Transpose({x}, perm = {})", list(&perm)),
                    perm.iter().map(|&axis| shape[axis].clone()).collect(),
                )
            }
            8 if let Some(depth) = fixed(rank - 1) => {
                for _ in 0..self.random.usize(1..4) {
                    let width = self.random.usize(1..40).to_string();
                    let product = format!("MatMul({x}, {})", self.weights(&[depth.to_string(), width.clone()]));
                    let bias =
                        if self.random.u8(..4) > 0 { self.weights(std::slice::from_ref(&width)) } else { "0".into() };
                    self.define(format!("{product} + {bias}"), with(rank - 1, &[width]));
                }
                return;
            }
            9 if rank >= 2 => {
                let swapped = list(&(0..rank - 2).chain([rank - 1, rank - 2]).collect::<Vec<_>>());
                (
                    format!("MatMul({x}, Transpose({twin}, perm = {swapped})) / 8"),
                    with(rank - 1, &shape[rank - 2..rank - 1]),
                )
            }
            10 => (format!("Softmax({x}, axis = {axis})"), shape),
            11 => (
                format!("{}({x}, axes = [{axis}])", self.pick(&["ReduceSum", "ReduceMax", "ReduceMean"])),
                with(axis, &["1".into()]),
            ),
            12 if let Some(size) = fixed(axis).filter(|size| size % 2 == 0 && rank < 5) => {
                let result = with(axis, &["2".into(), (size / 2).to_string()]);
                (
                    format!(
                        "Reshape({x}, Concat(Shape({x}, end = {axis}), [2, {}], Shape({x}, start = {}), axis = 0))",
                        size / 2,
                        axis + 1
                    ),
                    result,
                )
            }
            13 if let Some(size) = fixed(axis).filter(|&size| size > 1) => {
                let (cut, part) = (self.random.usize(1..size), self.random.usize(..2));
                (
                    format!("Split({x}, [{cut}, {}], axis = {axis})[{part}]", size - cut),
                    with(axis, &[[cut, size - cut][part].to_string()]),
                )
            }
            14 if let Some(size) = fixed(axis) => {
                (format!("Concat({x}, {twin}, axis = {axis})"), with(axis, &[(2 * size).to_string()]))
            }
            15 => (format!("{x} * (1 + Erf({x} / {})) * 0.5", self.pick(&["1.4142135", "1.4"])), shape),
            16 => {
                let (axis, gain) = (if self.random.bool() { rank - 1 } else { axis }, self.constant(&shape));
                let centred = format!("let d = {x} - ReduceMean({x}, axes = [{axis}])");
                (format!("{{ {centred} d / Sqrt(ReduceMean(d * d, axes = [{axis}]) + 0.25) * {gain} + 1 }}"), shape)
            }
            17 if let Some(channels) = (rank == 4).then(|| fixed(1)).flatten() => {
                let weights = self.weights(&["5".into(), channels.to_string(), "3".into(), "3".into()]);
                let [scale, mean] = [(); 2].map(|()| self.weights(&["5".into()]));
                let padded = format!("Pad({x}, [0, 0, 1, 1, 0, 0, 1, 1])");
                (
                    format!("BatchNormalization(Conv({padded}, {weights}), {scale}, {mean}, {mean}, [1, 2, 3, 4, 5])"),
                    with(1, &["5".into()]),
                )
            }
            _ => return,
        };
        self.define(expression, result);
    }
}
