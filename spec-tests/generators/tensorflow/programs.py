"""Write small TensorFlow graphs, with reference inputs and outputs.

    python -m generators.tensorflow.programs OUT_DIR [NAME...]

Between them they use the ops of stdlib/tf and both kinds of control flow. The layout is that of models.py.
Programs take turns at being binary and text. Each has two data sets, which differ in their symbolic sizes.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from generators.model_folders import Recipe, write_recipes
from generators.tensorflow.models import run, unoptimized, v1
from harness.tensors import DataSet

Function = Callable[..., Sequence[Any]]
PROGRAMS: dict[str, Recipe] = {}
SYMBOL_SIZES = [{"b": 3, "n": 8}, {"b": 1, "n": 5}]
DTYPES = {"f32": np.float32, "i32": np.int32, "bool": np.bool_}
raw = tf.raw_ops


def argument(rng: np.random.Generator, dtype: str, shape: list[int]) -> np.ndarray:
    """Integers are from 0 to 2, so that they serve as positions."""
    values = rng.normal(size=shape) if dtype == "f32" else rng.integers(2 if dtype == "bool" else 3, size=shape)
    return np.asarray(values).astype(DTYPES[dtype])


def program(*types: str) -> Callable[[Function], None]:
    """Each type is `dtype[sizes]`, and a size that is a name is symbolic. The function gives a list of results."""
    parsed = [(dtype, sizes) for dtype, *sizes in (re.findall(r"\w+", text) for text in types)]

    def register(function: Function) -> None:
        suffix = ".pbtxt" if len(PROGRAMS) % 2 else ".pb"

        def write(folder: Path) -> list[DataSet]:
            inputs = {f"in{n}": f"in{n}:0" for n in range(len(parsed))}
            with tf.Graph().as_default() as graph:
                shapes = [[int(size) if size.isdigit() else None for size in sizes] for _, sizes in parsed]
                given = [
                    v1.placeholder(DTYPES[t], shape, name)
                    for (t, _), shape, name in zip(parsed, shapes, inputs, strict=True)
                ]
                names = [tf.identity(y, f"out{n:03}").op.name for n, y in enumerate(tf.nest.flatten(function(*given)))]
                start = [v1.global_variables_initializer().name] if v1.global_variables() else []
            whole = graph.as_graph_def()
            for node in whole.node:
                node.attr.pop("_class", None)  # or colocation would keep nodes that no output needs
            pruned = v1.graph_util.extract_sub_graph(whole, [*inputs, *names, *start])
            tf.io.write_graph(pruned, str(folder), f"model{suffix}", as_text=suffix == ".pbtxt")
            rng, data_sets = np.random.default_rng(0), []
            with unoptimized() as runtime:
                tf.import_graph_def(pruned, name="")
                runtime.run(start)
                for symbols in SYMBOL_SIZES:
                    values = [argument(rng, t, [symbols.get(s) or int(s) for s in sizes]) for t, sizes in parsed]
                    outputs = {name: f"{name}:0" for name in names}
                    data_sets.append(run(runtime, inputs, outputs, dict(zip(inputs, values, strict=True))))
            return data_sets

        PROGRAMS[function.__name__.replace("_", "-")] = write

    return register


def ops(names: str) -> list[Any]:
    """Each op, to be called with its operands by position."""

    def positional(op: Any) -> Any:
        return lambda *operands, **attributes: op.__wrapped__(*operands, **attributes)

    return [positional(getattr(raw, name)) for name in names.split()]


def constant(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def with_gradients(results: Sequence[Any], *sources: Any) -> list[Any]:
    """Each result, and the gradients of the sum of its sines."""
    gradients = (tf.gradients(tf.sin(result), list(sources)) for result in results)
    return [*results, *(tf.convert_to_tensor(g) for each in gradients for g in each if g is not None)]


@contextmanager
def dataflow() -> Iterator[None]:
    v1.disable_control_flow_v2()
    try:
        yield
    finally:
        v1.enable_control_flow_v2()


@program("f32[b,6]")
def unary(x: Any) -> list[Any]:
    anywhere = "Neg Abs Sign Exp Expm1 Erf Erfc Floor Ceil Round Rint Square Sin Cos Tan Atan Sinh Cosh Asinh"
    anywhere += " Reciprocal Inv StopGradient PreventGradient Snapshot ZerosLike OnesLike L2Loss"
    special = x / tf.round(x) * tf.round(2 * x)
    return [
        [op(x) for op in ops(anywhere)],
        [op(1 + x * x) for op in ops("Sqrt Rsqrt Log Log1p Acosh")],
        [op(0.9 * tf.tanh(x)) for op in ops("Asin Acos Atanh")],
        [op(special) for op in ops("IsNan IsInf IsFinite")],
        [tf.cast(3 * x, t) for t in (tf.int32, tf.bool, tf.float64, tf.float16)],
        [tf.bitcast(x, tf.int32), tf.debugging.check_numerics(x, "x"), tf.ensure_shape(x, [None, 6])],
    ]


@program("f32[b,6]", "f32[6]")
def binary(x: Any, y: Any) -> list[Any]:
    numbers = "Add AddV2 Sub Mul Div TruncateDiv FloorDiv Mod TruncateMod FloorMod Minimum Maximum SquaredDifference"
    numbers += " Equal NotEqual Less LessEqual Greater GreaterEqual"
    i, j = tf.cast(9 * x, tf.int32), 2 * tf.cast(3 * y, tf.int32) + 1
    return [
        [op(a, b) for op in ops(numbers) for a, b in ((x, y), (i, j))],
        [op(tf.round(x), tf.round(y)) for op in ops("RealDiv DivNoNan MulNoNan Xdivy Atan2")],
        [op(tf.round(x), tf.abs(y)) for op in ops("Xlogy Xlog1py")],
        [op(i, j) for op in ops("BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift")],
        [op(x > 0, y > 0) for op in ops("LogicalAnd LogicalOr")],
        [
            tf.abs(x) ** y,
            tf.add_n([x, x * y, x]),
            ~i,
            ~(x > 0),
            raw.ClipByValue(t=x, clip_value_min=-0.5, clip_value_max=1),
        ],
        [tf.where(y > 0, x, y), v1.where(x[:, 0] > 0, x, -x), v1.where(x > 0, x, 2 * x)],
    ]


@program("f32[b,6]")
def activations(x: Any) -> list[Any]:
    results = [
        op(4 * x) for op in ops("Relu Relu6 LeakyRelu Elu Selu Tanh Sigmoid Softplus Softsign Softmax LogSoftmax")
    ]
    results += [op(1 + x * x) for op in ops("Sqrt Rsqrt Reciprocal")]
    results += [op(x * x, x) for op in ops("EluGrad SeluGrad")]
    return with_gradients([*results, tf.nn.gelu(x), tf.nn.gelu(x, approximate=True), tf.nn.silu(x)], x)


@program("f32[b,n,4]")
def shapes(x: Any) -> list[Any]:
    b, n, _ = tf.unstack(tf.shape(x))
    flat = tf.reshape(x, [-1, 4])
    return [
        [
            tf.shape(x, tf.int64),
            tf.shape_n([x, flat]),
            tf.size(x),
            raw.Rank(input=x),
            tf.range(2, n * b, 3),
            n // 2,
            n % 3,
        ],
        [flat, tf.reshape(x, [n, -1, b]), tf.reshape(flat, [tf.shape(flat)[0], 2, 2]), tf.fill([n, 2], x[0, 0, 0])],
        [tf.expand_dims(x, -2), tf.squeeze(x[:, :1], [1]), tf.squeeze(x[0, 0][None]), tf.transpose(x, [2, 0, 1])],
        [raw.ConjugateTranspose(x=x, perm=[1, 0, 2]), tf.math.invert_permutation([2, 0, 1]), tf.tile(x, [2, 1, b])],
        [tf.broadcast_to(x, [2, b, n, 4]), tf.broadcast_dynamic_shape(tf.shape(x), [5, 1, 1, 1])],
        [
            tf.stack([x, -x], -2),
            tf.unstack(x, axis=2),
            tf.concat([x, x[:, :2]], -2),
            raw.Concat(concat_dim=2, values=[x, x]),
        ],
        [tf.split(x, 2, -1), tf.split(x, [1, -1, 2], 1), tf.reverse(x, [0, -1]), tf.roll(x, [2, -1], [1, 2])],
        [tf.pad(x, [[0, 1], [2, 3], [1, 0]], constant_values=fill) for fill in (0, 1.5)],
        [tf.pad(x, [[0, 0], [2, 3], [1, 0]], mode) for mode in ("REFLECT", "SYMMETRIC")],
        [
            tf.reverse_sequence(x, tf.range(b) + 2, seq_axis=1),
            tf.linalg.band_part(x, 1, -1),
            tf.linalg.band_part(x, 2, 0),
        ],
    ]


@program("f32[b,n,4]", "i32[]", "i32[b,2]")
def indexing(x: Any, i: Any, at: Any) -> list[Any]:
    rows, tuples = x[0], at[:, :1]
    patched = raw.TensorStridedSliceUpdate(input=rows, begin=[1], end=[4], strides=[2], value=-rows[:2])
    updates = tf.gather(rows, at[:, 0]) * 2
    return [
        [
            x[-1],
            x[:, 1:-1],
            x[..., ::-1],
            x[None, ..., 2, None],
            x[:, -2:0:-2, 1],
            x[0, i],
            x[:, i : i + 2],
            x[:, 20:],
            x[..., i],
        ],
        [tf.slice(x, [0, 1, 2], [-1, 3, 1]), tf.slice(x, [0, i, 1], [1, 2, 3]), tf.slice(x, [0, i, 0], [1, -1, 2])],
        [tf.gather(x, at, axis=-1), tf.gather(x, at, axis=1, batch_dims=1), tf.gather(x, at, axis=2, batch_dims=1)],
        [raw.Gather(params=rows, indices=at), tf.gather_nd(rows, at), tf.scatter_nd(tuples, updates, [5, 4])],
        [op(rows, tuples, updates) for op in ops("TensorScatterUpdate TensorScatterAdd TensorScatterSub")],
        [op(rows, tuples, updates) for op in ops("TensorScatterMin TensorScatterMax")],
        [tf.math.unsorted_segment_sum(x[:, :2], at - 1, 3), tf.dynamic_stitch([[0, 2], 1], [rows[:2], rows[3]])],
        [
            tf.one_hot(at - 1, 3),
            tf.one_hot(at, 2, 5, -1, axis=1),
            tf.where(x > 0),
            tf.boolean_mask(rows, rows[:, 0] > 0),
        ],
        [patched, raw.ToBool(input=i), tf.unique(at[:, 0]), tf.unique_with_counts(tf.reshape(at, [-1]), tf.int64)],
    ]


@program("f32[b,n,4]", "f32[4]")
def gradients(x: Any, y: Any) -> list[Any]:
    results = [x[:, 1:4:2, -1], tf.concat([x, x * y], 1), tf.reduce_mean(x, [0, 2]), tf.reduce_max(x / (2 + y * y), 1)]
    results += [
        tf.gather(y, [0, 0, 3]),
        tf.tile(y, [2]),
        tf.pad(x, [[0, 0], [1, 2], [0, 0]]),
        tf.maximum(x, y),
        x * tf.exp(x),
    ]
    results += [tf.transpose(x), tf.nn.bias_add(x, y), x @ constant(4, 3), tf.einsum("bnd,bmd->bnm", x, x)]
    return with_gradients(results, x, y)


@program("f32[b,n,4]", "i32[b]")
def reductions(x: Any, labels: Any) -> list[Any]:
    scores = x[:, 0]
    return [
        [
            op(x, axes, keep_dims=keep)
            for op in ops("Sum Mean Prod Min Max EuclideanNorm")
            for axes, keep in ((-1, True), ([0, 1], False))
        ],
        [
            tf.reduce_sum(x, []),
            tf.reduce_all(x > -1, 1),
            tf.reduce_any(x > 1, 2),
            tf.argmax(x, 1),
            tf.argmin(x, -1, tf.int32),
        ],
        [tf.cumsum(x, 1, exclusive=True), tf.math.cumprod(x, 2, reverse=True), tf.math.top_k(x, 2), tf.sort(x, 1)],
        [tf.math.in_top_k(labels, scores, 2), raw.SparseSoftmaxCrossEntropyWithLogits(features=scores, labels=labels)],
        [raw.SoftmaxCrossEntropyWithLogits(features=scores, labels=tf.nn.softmax(x[:, 1])), tf.nn.moments(x, [2])],
    ]


@program("f32[b,n,4]", "f32[4,4]")
def products(x: Any, w: Any) -> list[Any]:
    equations = ["bnd,de->bne", "...d,ed->...e", "bnd,de->eb", "bnd,dd->bn", "bnd,ef->fnebd"]
    return [
        [tf.matmul(w, w[::-1], a, b) for a in (False, True) for b in (False, True)],
        [
            x @ w,
            tf.matmul(x, x, adjoint_a=True),
            tf.matmul(x, x[:1], adjoint_b=True),
            raw.BatchMatMul(x=x, y=x, adj_y=True),
        ],
        [raw.BatchMatMulV3(x=tf.cast(x, tf.int8), y=tf.cast(w, tf.int8), Tout=tf.int32), tf.tensordot(x, w, 1)],
        [tf.einsum(equation, x, w) for equation in equations],
        [tf.einsum("bnd,bmd->mbn", x, x), tf.einsum("bnd,bnd->b", x, x), tf.einsum("ii->i", w)],
    ]


@program("f32[b,9,8,4]", "f32[3,2,4,6]")
def convolutions(x: Any, w: Any) -> list[Any]:
    results = [tf.nn.conv2d(x, w, stride, padding) for stride in (1, 2) for padding in ("SAME", "VALID")]
    results += [tf.nn.conv2d(x, w, [2, 3], [[0, 0], [1, 2], [0, 1], [0, 0]])]
    results += [
        tf.nn.depthwise_conv2d(x, w[..., :2], [1, 2, 2, 1], "SAME"),
        tf.nn.conv3d(x[..., None], w[:, :, :2, None], [1] * 5, "SAME"),
    ]
    forward = [
        tf.nn.conv2d(x, w, 1, "SAME", dilations=2),
        tf.nn.conv2d(x, w[:, :, :2], 1, "SAME"),
        tf.nn.atrous_conv2d(x, w, 2, "SAME"),
    ]
    return [with_gradients([0.1 * result for result in results], x, w), forward]


@program("f32[b,n,9,4]")
def pools(x: Any) -> list[Any]:
    windows = [(3, 2, "SAME"), (2, 2, "VALID"), ([2, 3], 1, "SAME")]
    volume = x[..., None]
    return [
        with_gradients([pool(x, *window) for pool in (tf.nn.max_pool2d, tf.nn.avg_pool2d) for window in windows], x),
        [
            tf.nn.max_pool3d(volume, 2, 2, "SAME"),
            tf.nn.avg_pool3d(volume, 2, 1, "VALID"),
            tf.nn.conv2d(x, constant(3, 3, 4, 2), 2, "SAME"),
        ],
        [raw.MaxPoolV2(input=x, ksize=[1, 2, 2, 1], strides=[1, 1, 2, 1], padding="SAME")],
    ]


@program("f32[b,5,4,3]", "f32[3]")
def normalizations(x: Any, v: Any) -> list[Any]:
    results = [tf.nn.local_response_normalization(x, 1, 2.0, 0.3, 0.6), tf.nn.bias_add(x[:, :3], v, "NCHW")]
    for training in (False, True):
        for op in ops("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3"):
            all_of = op(x, v, -v, v / 2, v * v + 0.1, is_training=training, exponential_avg_factor=0.25)
            results += all_of[: 3 if training else 1]
        results += with_gradients(all_of[:1], x)
    mean, variance = tf.nn.moments(x, [3], keepdims=True)
    return [*results, tf.nn.batch_normalization(x, mean, variance, constant(3), constant(3) + 1, 1e-3)]


@program("f32[b,40]")
def integer_means(x: Any) -> list[Any]:
    """No sum of these fits their dtype."""
    flags = tf.cast(x > 0, tf.int32)
    return [tf.reduce_mean(tf.cast(200 + flags * 55, tf.uint8), 1), tf.reduce_mean(2_000_000_000 - flags * 7, 1)]


@program("f32[b,6,8,4]")
def images(x: Any) -> list[Any]:
    modes = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
    blocks = tf.space_to_batch(x, [2, 3], [[1, 1], [0, 1]])
    return [
        [
            op(x, size, **mode)
            for op in ops("ResizeBilinear ResizeNearestNeighbor")
            for size in ([12, 16], [5, 11], [74, 82])
            for mode in modes
        ],
        [
            tf.nn.depth_to_space(x, 2),
            tf.nn.space_to_depth(x, 2),
            blocks,
            tf.batch_to_space(blocks, [2, 3], [[0, 1], [2, 0]]),
        ],
        [
            tf.image.extract_patches(x, [1, 3, 2, 1], [1, 2, 2, 1], [1, 1, 2, 1], padding)
            for padding in ("SAME", "VALID")
        ],
    ]


@program("i32[2]", "f32[b,7]")
def random(seed: Any, x: Any) -> list[Any]:
    """Only what is certain of the stateful ones can be compared."""
    cut, whole = tf.random.truncated_normal([4000]), tf.random.uniform([200], 3, 6, tf.int32)
    spreads = [(cut, 0.88), (tf.random.normal([4000]), 1.0), (tf.random.uniform([4000]), 0.29)]
    return [
        [
            tf.random.stateless_uniform(tf.shape(x), seed - 1),
            tf.reduce_max(tf.abs(cut)) <= 2,
            tf.reduce_min(whole),
            tf.reduce_max(whole),
        ],
        [tf.abs(tf.math.reduce_std(draws) - spread) < 0.08 for draws, spread in spreads],
        tf.random.categorical(1e4 * x, 2),
    ]


def control(x: Any, n: Any, flag: Any) -> list[Any]:
    """Branches in loops in branches, a state that grows, and one predicate for conditionals that follow each other."""
    w = constant(4, 4) / 2

    def trip(i: Any, h: Any) -> Any:
        inner = tf.while_loop(lambda j, _: j < i, lambda j, g: (j + 1, tf.tanh(g @ w) + x), (0, h))[1]
        return i + 1, tf.cond(tf.equal(i % 2, 0), lambda: inner * 0.5, lambda: inner - h)

    first, second = tf.cond(flag, lambda: (x + 1, tf.constant(1)), lambda: (x @ w, n))
    looped = tf.cond(flag, lambda: first, lambda: tf.while_loop(lambda i, _: i < n + 2, trip, (0, first))[1])
    again = tf.cond(~flag, lambda: looped, lambda: tf.while_loop(lambda i, _: i < 3, trip, (0, looped))[1])
    shapes = [tf.TensorShape([None, 4])]
    grown = tf.while_loop(lambda h: tf.shape(h)[0] < 9, lambda h: [tf.concat([h, h + 1], 0)], [x], shapes)
    with tf.control_dependencies([tf.debugging.assert_less(n, 3)]):
        checked = tf.identity(again)
    return [
        second,
        looped,
        checked,
        grown,
        tf.cond(n > 0, lambda: x[:1], lambda: x),
        tf.scan(lambda a, b: a * b + 1, x),
        tf.map_fn(tf.nn.softmax, x),
    ]


@program("f32[b,4]", "i32[]", "bool[]")
def functional_control(x: Any, n: Any, flag: Any) -> list[Any]:
    cases = [lambda k=k: x * k for k in range(5)]
    called = tf.function(lambda h: tf.math.top_k(h, 2).indices)(x)
    last = tf.while_loop(lambda i, _: i < n + 1, lambda i, h: (i + 1, tf.tanh(h * x)), (0, x))[1]
    return [
        control(x, n, flag),
        [tf.switch_case(index, cases) for index in (n, n + 2, n - 3, n + 7)],
        called,
        with_gradients([last], x),
    ]


@program("f32[b,4]", "i32[]", "bool[]")
def dataflow_control(x: Any, n: Any, flag: Any) -> list[Any]:
    with dataflow():
        low, high = raw.Switch(data=x, pred=flag)
        return [control(x, n, flag), raw.Merge(inputs=[high + 1, low * 2])]


@program("f32[b,2,4]", "i32[]")
def lists(x: Any, i: Any) -> list[Any]:
    empty = tf.TensorArray(tf.float32, 3)
    written = empty.write(0, x[0]).write(1, -x[0]).write(2, x[0] * 2)
    scattered = empty.scatter([2, 0, 1], written.stack())
    grown = tf.TensorArray(tf.float32, 0, dynamic_size=True).write(0, x).write(1, x)
    shape = raw.TensorListElementShape(input_handle=empty.unstack(x).flow, shape_type=tf.int32)
    return [
        written.read(i),
        written.gather([2, 0]),
        written.concat(),
        scattered.stack(),
        grown.stack(),
        grown.size(),
        shape,
    ]


@program("f32[b,3]", "i32[]")
def element_shapes(x: Any, n: Any) -> list[Any]:
    """An open size stays -1, whatever is written and wherever the list goes."""
    blank = raw.TensorListReserve(element_shape=[-1, 3], num_elements=3, element_dtype=tf.float32)

    def write(rows: Any, at: Any) -> Any:
        return raw.TensorListSetItem(input_handle=rows, index=at, item=x)

    def shape(rows: Any) -> Any:
        return raw.TensorListElementShape(input_handle=rows, shape_type=tf.int32)

    def trip(i: Any, rows: Any, total: Any) -> Any:
        return i + 1, write(rows, i), total + shape(rows)

    _, looped, total = tf.while_loop(lambda i, *_: i <= n, trip, (0, blank, tf.zeros([2], tf.int32)))
    chosen = tf.cond(n > 0, lambda: write(blank, 0), lambda: write(blank, 1))
    return [total, [shape(rows) for rows in (tf.function(write)(blank, n), looped, chosen)]]


@program("f32[b,n,4]")
def empty_reshapes(x: Any) -> list[Any]:
    """The second data set leaves no rows."""
    parts = [x[1:], x[1:, 5:], x[1:, 0]]
    return [[tf.reshape(part, [tf.shape(part)[0], *rest]) for rest in ([-1], [-1, 2])] for part in parts]


@program("i32[]")
def ranges(n: Any) -> list[Any]:
    """Only a run knows their limits."""
    return [tf.range(n + 2), tf.range(n, -3, -2), tf.range(0.0, tf.cast(n + 1, tf.float32), 0.01)]


def updates(x: Any, prefix: str) -> list[Any]:
    """Each op gets variables of its own, which are read after it. Both data sets run in one session."""
    results: list[Any] = []

    def apply(name: str, count: int, *operands: Any, **attributes: Any) -> None:
        variables = [v1.Variable(np.abs(constant(3, 4)) + n, use_resource=bool(prefix)) for n in range(count)]
        with tf.control_dependencies(
            [ops(name)[0](*(v.handle if prefix else v for v in variables), *operands, **attributes)]
        ):
            results.extend(v.read_value() + 0 for v in variables)

    for name in ("Assign", "AssignAdd", "AssignSub"):
        apply(f"{name}VariableOp" if prefix else name, 1, x)
    for name in ("Update", "Add", "Sub", "Mul", "Min", "Max"):
        apply(f"{prefix}Scatter{name}", 1, [2, 0], x[:2])
    for name in ("Update", "Add", "Sub"):
        apply(f"{prefix}ScatterNd{name}", 1, [[2, 1], [0, 3]], x[0, :2])
    apply(f"{prefix}ApplyGradientDescent", 1, 0.1, x)
    apply(f"{prefix}ApplyAdagrad", 2, 0.1, x)
    apply(f"{prefix}ApplyRMSProp", 3, 0.1, 0.9, 0.5, 1e-3, x)
    for nesterov in (False, True):
        apply(f"{prefix}ApplyMomentum", 2, 0.1, x, 0.9, use_nesterov=nesterov)
        apply(f"{prefix}ApplyAdam", 3, 0.8, 0.9, 0.1, 0.9, 0.95, 1e-3, x, use_nesterov=nesterov)
        if prefix:
            apply("ResourceApplyKerasMomentum", 2, 0.1, x, 0.9, use_nesterov=nesterov)
    if prefix:
        apply("ResourceApplyAdagradV2", 2, 0.1, 1e-3, x)
        apply("ResourceStridedSliceAssign", 1, [1, 0], [3, 4], [1, 2], x[:2, :2])
    return results


@program("f32[3,4]")
def resource_updates(x: Any) -> list[Any]:
    table = v1.Variable(constant(5, 4), use_resource=True)
    return [
        updates(x, "Resource"),
        table.sparse_read([4, 1]),
        table.gather_nd([[1, 2]]),
        raw.VariableShape(input=table.handle),
    ]


@program("f32[3,4]", "bool[]")
def reference_updates(x: Any, flag: Any) -> list[Any]:
    with dataflow():
        count = v1.Variable(1.0, use_resource=False)
        doubled = v1.Variable(count.initialized_value() * 2, use_resource=False)
        with tf.control_dependencies(
            [tf.cond(flag, lambda: v1.assign_add(count, 2.0), lambda: v1.assign_sub(count, 5.0))]
        ):
            after = tf.identity(count)
        return [updates(x, ""), after, doubled * x]


if __name__ == "__main__":
    write_recipes(PROGRAMS)
