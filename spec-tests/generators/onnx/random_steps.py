"""The ways in which a random graph grows. Each keeps to what ONNX defines and ONNX Runtime computes rightly."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import numpy_helper

from generators.onnx.random_builder import (
    DTYPES,
    RUNS,
    Array,
    Builder,
    Step,
    Value,
    element_type,
    fixed,
    is_fixed,
    require,
)

INT64_MAX = 2**63 - 1


def is_exact_number(x: Value) -> bool:
    return not x.error and x.dtype != "bool"


def unary(b: Builder) -> Value:
    x = b.pick()
    if x.dtype == "bool":
        return b.node("Not", x)
    if not x.is_float:
        return b.node(b.choice(["Abs", "Neg", "Sign", "Relu", "BitwiseNot", "Identity"]), x)
    if b.chance(0.15):
        return b.node(b.choice(["Sqrt", "Log", "Reciprocal"]), b.positive(x))
    if b.chance(0.15):
        return b.node(b.choice(["LeakyRelu", "Elu", "HardSigmoid", "Celu", "Selu"]), x, alpha=b.choice([0.1, 0.5, 2.0]))
    smooth = "Abs Neg Relu Sigmoid Tanh Erf Exp Sin Cos Atan Softplus Softsign HardSwish Mish Gelu Identity Dropout"
    return b.node(b.choice(smooth.split() + ([] if x.error else ["Floor", "Ceil", "Round", "Sign"])), x)


def binary(b: Builder) -> Value:
    x = b.pick()
    y = b.partner(x)
    if x.dtype == "bool":
        return b.node(b.choice(["And", "Or", "Xor"]), x, y)
    if b.chance(0.15):
        if x.is_float or b.chance(0.5):
            return b.node("Div", x, b.node("Neg", b.positive(y)) if b.chance(0.3) else nonzero_constant(b, x))
        return b.node("Mod", x, nonzero_constant(b, x), fmod=b.between(0, 1))
    if b.chance(0.07):
        return b.node("Pow", x, b.constant(b.between(0, 3), x.dtype))
    if b.chance(0.05):
        return b.node("PRelu", x, b.fresh([b.choice([dim, fixed(1)]) for dim in x.dims[1:]], x.dtype))
    others = ["Sum", "Mean"] if x.is_float else ["BitwiseAnd", "BitwiseOr", "BitwiseXor"]
    return b.node(b.choice(["Add", "Sub", "Mul"] * 3 + ["Min", "Max", *others]), *b.random.sample([x, y], 2))


def nonzero_constant(b: Builder, x: Value) -> Value:
    return b.constant(b.choice([1, 2, 3, 7] if x.dtype.startswith("uint") else [1, 2, 3, -1, -2, -3]), x.dtype)


def clip(b: Builder) -> Value:
    x = b.pick(lambda x: x.dtype != "bool")
    low, high = b.between(0 if x.dtype.startswith("uint") else -2, 1), b.between(1, 6)
    if b.opset < 11:
        return b.node("Clip", x, min=float(low), max=float(high))
    return b.node("Clip", x, *(b.constant(limit, x.dtype) if b.chance(0.8) else None for limit in (low, high)))


def compare(b: Builder) -> Value:
    x = b.pick(is_exact_number)
    return b.node(b.choice(["Less", "Greater", "Equal", "LessOrEqual", "GreaterOrEqual"]), x, b.partner(x, exact=True))


def where(b: Builder) -> Value:
    x = b.pick()
    return b.node("Where", b.partner(x, "bool"), *b.random.sample([x, b.partner(x)], 2))


def cast(b: Builder) -> Value:
    x, dtype = b.pick(), b.choice(DTYPES)
    require(dtype.startswith("float") or not x.error)
    if x.is_float and dtype.endswith(("int8", "int16")):  # Out of range, the result is undefined.
        require(x.magnitude < 128 and (dtype.startswith("int") or all((array >= 0).all() for array in x.arrays)))
    return b.node("Cast", x, to=element_type(dtype))


def transpose(b: Builder) -> Value:
    x = b.pick(lambda x: x.rank >= 2)
    return b.node("Transpose", x, perm=b.random.sample(range(x.rank), x.rank) if b.chance(0.9) else None)


def reshape(b: Builder) -> Value:
    x = b.pick(lambda x: x.rank >= 1)
    axis, computed = b.between(0, x.rank - 1), b.chance(0.5)
    dim, size = x.dims[axis], x.dims[axis][0]
    if is_fixed(dim) and size and b.chance(0.6):
        factor = b.choice([factor for factor in range(1, size + 1) if size % factor == 0])
        middle, rest = [factor, b.choice([size // factor, -1])], range(axis + 1, x.rank)
    else:
        middle, rest = [-1], range(axis + 2, x.rank)
    if computed:
        sizes = b.sizes(x, [*range(axis), *rest])
        return b.node("Reshape", x, b.node("Concat", *sizes[:axis], b.constant(middle), *sizes[axis:], axis=0))
    require(all(is_fixed(x.dims[other]) for other in rest))
    return b.node("Reshape", x, b.constant([0] * axis + middle + [x.dims[other][0] for other in rest]))


def change_rank(b: Builder) -> Value:
    x = b.pick()
    ones = [b.spelled(axis, x.rank) for axis, dim in enumerate(x.dims) if dim == fixed(1) and b.chance(0.7)]
    if ones:
        return b.with_axes("Squeeze", x, ones, 13)
    if b.chance(0.3):
        return b.node("Flatten", x, axis=b.between(0, x.rank))
    rank = x.rank + b.between(1, 2)
    return b.with_axes("Unsqueeze", x, [b.spelled(a, rank) for a in b.random.sample(range(rank), rank - x.rank)], 13)


def repeat(b: Builder) -> Value:
    x = b.pick()
    if b.chance(0.4):
        return b.node("Tile", x, b.constant([b.choice([1, 1, 2, 3]) for _ in x.dims]))
    if b.chance(0.5):
        return b.node("Expand", x, b.node("Shape", b.partner(x)))
    return b.node("Expand", x, b.constant([2] * b.chance(0.3) + [3 if dim == fixed(1) else 1 for dim in x.dims]))


def slice_(b: Builder) -> Value:
    x = b.pick(lambda x: x.rank >= 1)
    axes = b.axes(x.rank)[:2]
    steps = [b.choice([1, 1, 1, 2, 3, -1, -1, -2]) if b.opset >= 10 else 1 for _ in axes]
    starts = [b.choice([0, 0, 1, 2, -1, -3, -100] if step > 0 else [-1, -1, -2, 3, 100]) for step in steps]
    ends = [
        b.choice([INT64_MAX, INT64_MAX, -1, 2, 4, 100] if step > 0 else [-INT64_MAX, -100, 0, -4]) for step in steps
    ]
    if b.opset < 10:
        result = b.node("Slice", x, starts=starts, ends=ends, axes=axes)
    else:
        result = b.node("Slice", x, *map(b.constant, (starts, ends, axes, steps)))
    require(result.arrays[0].size or b.chance(0.1))
    return result


def concat(b: Builder) -> Value:
    x = b.pick(lambda x: x.rank >= 1)
    axis = b.axis(x.rank)
    parts = [x]
    for _ in range(b.between(0, 3)):
        dims = x.dims
        dims[axis] = b.dim()
        same = b.chance(0.5)
        parts.append(b.pick(lambda y: y.dims == x.dims and y.dtype == x.dtype) if same else b.fresh(dims, x.dtype))
    return b.node("Concat", *b.random.sample(parts, len(parts)), axis=axis)


def split(b: Builder) -> list[Value]:
    x = b.pick(lambda x: x.rank >= 1)
    axis = b.axis(x.rank)
    if b.opset >= 18 and b.chance(0.5):
        count = b.between(1, 3)
        return b.nodes("Split", [x], count, axis=axis, num_outputs=count)
    size = x.dims[axis][0]
    first = b.between(1, size - 1)
    if b.opset >= 13:
        return b.nodes("Split", [x, b.constant([first, size - first])], 2, axis=axis)
    return b.nodes("Split", [x], 2, axis=axis, split=[first, size - first])


def pad(b: Builder) -> Value:
    x = b.pick(lambda x: x.rank >= 1 and x.dtype != "bool")
    mode = b.choice(["constant"] * 3 + ["edge", "reflect"] + ["wrap"] * (b.opset >= 19))
    pads = [b.choice([0, 0, 0, 1, 2] + [-1] * (mode == "constant")) for _ in range(2 * x.rank)]
    for dim, before, after in zip(x.dims, pads, pads[x.rank :], strict=False):
        reach = -min(before, 0) - min(after, 0) if mode == "constant" else max(before, after) + bool(before or after)
        require(reach <= min(dim))
    if b.opset < 11:
        return b.node("Pad", x, mode=mode, pads=pads, value=float(b.between(0, 1)))
    return b.node("Pad", x, b.constant(pads), b.constant(b.between(0, 1), x.dtype), mode=mode)


def reduce(b: Builder) -> Value:
    x = b.pick(lambda x: x.rank >= 1 and x.dtype != "bool")
    ops = ["Sum", "Sum", "Max", "Min", "L1", "SumSquare", "Prod"] + ["Mean", "Mean", "L2", "LogSumExp"] * x.is_float
    op, axes, keepdims = "Reduce" + b.choice(ops), b.axes(x.rank)[:3], b.between(0, 1)
    require(op != "ReduceProd" or np.prod([max(x.dims[axis]) for axis in axes]) < 8)
    require(op != "ReduceMean" or all(array.size for array in x.arrays))
    if op != "ReduceProd" and b.chance(0.1):
        return b.node(op, x, keepdims=keepdims)
    if not all(array.size for array in x.arrays):  # There, ONNX Runtime ignores negative axes.
        axes = [axis % x.rank for axis in axes]
    return b.with_axes(op, x, axes, 13 if op == "ReduceSum" else 18, keepdims=keepdims)


def order(b: Builder) -> list[Value]:
    x = b.pick(lambda x: x.rank >= 1 and is_exact_number(x) and all(array.size for array in x.arrays))
    axis = b.axis(x.rank)
    if b.chance(0.5):
        last = b.between(0, 1) if b.opset >= 12 else None
        op = b.choice(["ArgMax", "ArgMin"])
        return [b.node(op, x, axis=axis, keepdims=b.between(0, 1), select_last_index=last)]
    k = b.between(1, min(x.dims[axis]))
    if b.opset < 10:
        return b.nodes("TopK", [x], 2, axis=axis, k=k)
    return b.nodes("TopK", [x, b.constant([k])], 2, axis=axis, largest=b.between(0, 1) if b.opset >= 11 else None)


def along_axis(b: Builder) -> Value:
    x = b.pick(lambda x: x.rank >= 1)
    op = b.choice(["Softmax", "Softmax", "LogSoftmax", "CumSum", "Trilu"])
    if op == "CumSum":
        return b.node(op, x, b.constant(b.axis(x.rank)), exclusive=b.between(0, 1), reverse=b.between(0, 1))
    if op == "Trilu":
        return b.node(op, x, b.constant(b.between(-2, 2)), upper=b.between(0, 1))
    return b.node(op, x, axis=b.axis(x.rank))


def normalise(b: Builder) -> Value:
    x = b.pick(lambda x: x.rank >= 2 and x.is_float)
    op = b.choice(["LayerNormalization", "BatchNormalization", "InstanceNormalization", "spelled out"])
    if op == "spelled out":
        axes = [b.spelled(b.choice([x.rank - 1, b.between(0, x.rank - 1)]), x.rank)]
        centred = b.node("Sub", x, b.with_axes("ReduceMean", x, axes, 18))
        variance = b.with_axes("ReduceMean", b.node("Mul", centred, centred), axes, 18)
        scaled = b.node("Div", centred, b.node("Sqrt", b.node("Add", variance, b.constant(0.5, x.dtype))))
        return b.node("Mul", scaled, b.partner(scaled))
    if op == "LayerNormalization":
        axis = b.axis(x.rank)
        return b.node(op, x, *(b.fresh(x.dims[axis:], x.dtype) for _ in range(b.between(1, 2))), axis=axis, epsilon=0.5)
    parameters = [b.fresh([x.dims[1]], x.dtype, constant=0.95) for _ in range(2)]
    if op == "BatchNormalization":
        require(is_fixed(x.dims[1]))
        variance = b.constant(np.abs(b.array([x.dims[1][0]], x.dtype)), x.dtype)
        parameters += [b.fresh([x.dims[1]], x.dtype), variance]
    return b.node(op, x, *parameters, epsilon=0.5)


def product(b: Builder) -> Value:
    x = b.pick(lambda x: x.rank >= 1 and x.dtype != "bool")
    if x.rank == 2 and b.chance(0.5):
        flip_a, flip_b, columns = b.between(0, 1), b.between(0, 1), b.dim()
        w = b.fresh([x.dims[1 - flip_a], columns][:: -1 if flip_b else 1], x.dtype)
        bias = b.fresh(b.choice([[], [columns], [x.dims[flip_a], fixed(1)]]), x.dtype)
        alpha, beta = b.choice([1.0, 0.5]), b.choice([1.0, 0.0, 2.0])
        return b.node("Gemm", x, w, bias, transA=flip_a, transB=flip_b, alpha=alpha, beta=beta)
    if x.rank >= 2 and b.chance(0.25):
        return b.node("MatMul", x, b.node("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2]))
    if x.rank >= 2 and b.chance(0.2):
        return b.node("MatMul", b.fresh([b.dim(), x.dims[-2]][b.between(0, 1) :], x.dtype), x)
    batch = [fixed(1) if b.chance(0.3) else dim for dim in x.dims[:-2]] if b.chance(0.3) else []
    return b.node("MatMul", x, b.fresh([*batch, x.dims[-1], b.dim()] if b.chance(0.9) else x.dims[-1:], x.dtype))


def attention(b: Builder) -> Value:
    q = b.pick(lambda x: 2 <= x.rank <= 4 and x.is_float and x.magnitude < 8)
    keys, batch = b.dim(), q.dims[:-2]
    scores = b.node("MatMul", q, b.fresh([*batch, q.dims[-1], keys], q.dtype, constant=0.1))
    scores = b.node(b.choice(["Mul", "Div"]), scores, b.constant(b.choice([0.5, 2]), q.dtype))
    if b.chance(0.6):
        scores = b.node("Add", scores, b.partner(scores))
    weights = b.node("Softmax", scores, axis=scores.rank - 1)
    return b.node("MatMul", weights, b.fresh([*batch, weights.dims[-1], b.dim()], q.dtype, constant=0.1))


def einsum(b: Builder) -> Value:
    x = b.pick(lambda x: 1 <= x.rank <= 4 and x.dtype != "bool" and all(array.size for array in x.arrays))
    dims = dict(zip("abcd", x.dims, strict=False))
    left = "".join(dims)
    dims["z"] = fixed(b.between(1, 5))
    right = "".join(b.random.sample(list(dims), b.between(1, len(dims))))
    letters = sorted(set(left + right))
    result = "".join(b.random.sample(letters, b.between(0, len(letters))))
    return b.node("Einsum", x, b.fresh([dims[c] for c in right], x.dtype), equation=f"{left},{right}->{result}")


def window(b: Builder, x: Value, dilated: bool, transposed: bool = False) -> dict[str, Any]:
    """Returns the attributes of a window that fits in `x` at every size."""
    rank = x.rank - 2
    kernel, strides = [b.choice([1, 2, 3, 3, 4]) for _ in range(rank)], [b.choice([1, 1, 2, 3]) for _ in range(rank)]
    dilations = b.some(rank, 1, 2) if dilated and b.chance(0.3) else None
    attributes = {"kernel_shape": kernel, "strides": strides, "dilations": dilations}
    require(all(min(dim) for dim in x.dims[1:]))
    if not dilations and b.chance(0.25) and all(k >= s for k, s in zip(kernel, strides, strict=True)):
        return attributes | {"auto_pad": b.choice(["SAME_UPPER", "SAME_LOWER"])}
    pads = [b.between(0, k - 1) for k in kernel * 2]
    for axis, dim in enumerate(x.dims[2:]):
        reach = (kernel[axis] - 1) * (dilations[axis] if dilations else 1) + 1
        require(transposed or min(dim) + pads[axis] + pads[axis + rank] >= reach)
    return attributes | {"pads": pads}


def conv(b: Builder) -> Value:
    x = b.pick(lambda x: 3 <= x.rank <= 5 and x.is_float and is_fixed(x.dims[1]))
    channels, transposed = x.dims[1][0], b.chance(0.3)
    attributes = window(b, x, dilated=True, transposed=transposed)
    group = b.choice([1] + [group for group in range(1, channels + 1) if channels % group == 0])
    filters = b.choice([1, 2, 3, 8, 17])
    shape = [channels, filters] if transposed else [filters * group, channels // group]
    w = b.fresh([fixed(size) for size in shape + attributes["kernel_shape"]], x.dtype, constant=0.85)
    bias = [b.fresh([fixed(filters * group)], x.dtype)] * b.between(0, 1)
    if transposed and "pads" in attributes:
        attributes["output_padding"] = [b.between(0, stride - 1) for stride in attributes["strides"]]
    return b.node("ConvTranspose" if transposed else "Conv", x, w, *bias, group=group, **attributes)


def pool(b: Builder) -> Value:
    x = b.pick(lambda x: 3 <= x.rank <= 5 and x.dtype != "bool")
    op = b.choice(["MaxPool", "MaxPool", "AveragePool", "AveragePool", "LpPool", "GlobalAveragePool", "GlobalMaxPool"])
    if op.startswith("Global"):
        return b.node(op, x)
    attributes = window(b, x, dilated=b.opset >= {"MaxPool": 10, "AveragePool": 19, "LpPool": 18}[op])
    if attributes["dilations"]:  # A window could hold nothing but padding.
        require(not any(attributes["pads"]))
    if b.opset >= 22 and "pads" in attributes:  # Before that, the size under `ceil_mode` is disputed.
        attributes["ceil_mode"] = b.between(0, 1)
    if op == "AveragePool":
        attributes["count_include_pad"] = b.between(0, 1)
    return b.node(op, x, **attributes)


def resample(b: Builder) -> Value:
    x = b.pick(lambda x: x.rank == 4 and x.dtype != "bool")
    if b.chance(0.4):
        return b.node(b.choice(["DepthToSpace", "SpaceToDepth"]), x, blocksize=2)
    require(b.opset >= 11 and x.is_float and all(min(dim) > 1 for dim in x.dims[2:]))
    scales = b.constant([1, 1, b.choice([1, 2, 4]), b.choice([2, 2, 4])], "float32")
    mode = b.choice(["nearest", "linear", "cubic"])
    corners = ["align_corners"] * (mode != "nearest")
    transformation = b.choice(["half_pixel", "asymmetric", "pytorch_half_pixel", *corners])
    return b.node(
        "Resize", x, b.constant([], "float32"), scales, mode=mode, coordinate_transformation_mode=transformation
    )


def indices(b: Builder, data: Array, size: int) -> Value:
    """Returns `data`, positions on an axis of at least `size`, as a constant or an input, some counted from the end."""
    if b.opset >= 11 and b.chance(0.3):
        data = data - size
    return b.leaf([np.asarray(data, np.int64)] * RUNS, constant=b.chance(0.6))


def gather(b: Builder) -> Value:
    x = b.pick(lambda x: x.rank >= 1)
    op, axis = b.choice(["Gather", "Gather", "GatherElements", "GatherND"]), b.axis(x.rank)
    size = min(x.dims[axis])
    require(size)
    if op == "Gather":
        return b.node(op, x, indices(b, b.numbers.integers(0, size, b.some(b.between(0, 2), 1, 4)), size), axis=axis)
    require(all(min(dim) for dim in x.dims))
    if op == "GatherElements":
        shape = [b.between(1, min(dim)) for dim in x.dims]
        return b.node(op, x, indices(b, b.numbers.integers(0, size, shape), size), axis=axis)
    limits = [min(dim) for dim in x.dims[: b.between(1, x.rank)]]
    return b.node(op, x, indices(b, b.numbers.integers(0, limits, (b.between(1, 4), len(limits))), 0))


def scatter(b: Builder) -> Value:
    x = b.pick(lambda x: x.rank >= 1 and x.dtype != "bool" and all(min(dim) for dim in x.dims))
    reduction = b.choice([None, None] + ["add", "mul"] * (b.opset >= 16) + ["max", "min"] * (b.opset >= 18))
    by_element = b.chance(0.5)
    axis = b.between(0, x.rank - 1) if by_element else 0
    size = min(x.dims[axis])
    positions = b.numbers.choice(size, b.between(1, min(size, 4)), replace=reduction is not None)
    if by_element:
        shape = [len(positions) if other == axis else b.between(1, min(dim)) for other, dim in enumerate(x.dims)]
        column = positions.reshape([-1 if other == axis else 1 for other in range(x.rank)])
        where_to, updates = (
            indices(b, np.broadcast_to(column, shape).copy(), size),
            b.fresh([*map(fixed, shape)], x.dtype),
        )
        op = "ScatterElements" if b.opset >= 11 else "Scatter"
        return b.node(op, x, where_to, updates, axis=axis, reduction=reduction)
    updates = b.fresh([fixed(len(positions)), *x.dims[1:]], x.dtype)
    return b.node("ScatterND", x, indices(b, positions[:, None], size), updates, reduction=reduction)


def from_shape(b: Builder) -> Value:
    x = b.pick(lambda x: x.rank >= 1)
    kind = b.choice(["Range", "ConstantOfShape", "Size", "NonZero", "Compress"])
    if kind == "Range":
        size = b.node("Gather", b.node("Shape", x), b.constant(b.axis(x.rank)))
        return b.node(kind, b.constant(b.between(-1, 1)), size, b.constant(b.between(1, 2)))
    if kind == "ConstantOfShape":
        return b.node(kind, b.node("Shape", x), value=numpy_helper.from_array(np.full(1, b.between(0, 1), x.dtype)))
    if kind == "Compress":
        axis = b.axis(x.rank)
        return b.node(kind, x, b.fresh([x.dims[axis]], "bool"), axis=axis)
    require(not x.error)
    return b.node(kind, x)


# By how often each is tried.
WEIGHTED: dict[int, list[Step]] = {
    5: [binary],
    3: [unary, conv, transpose, reshape],
    2: [slice_, reduce, product, pool, cast, gather, change_rank],
    1: [
        clip, compare, where, repeat, concat, split, pad, order, along_axis, normalise, attention, einsum, resample,
        scatter, from_shape,
    ],
}  # fmt: skip
STEPS = [step for weight, steps in WEIGHTED.items() for step in steps * weight]
