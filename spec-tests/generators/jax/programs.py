"""Write small JAX programs as StableHLO text, with reference inputs and outputs.

    python -m generators.jax.programs OUT_DIR [NAME...]

Between them they use every kind of op that JAX prints. Each is written twice, in the layout of models.py:
OUT_DIR/NAME in the pretty form, and OUT_DIR/NAME-generic in the generic form with locations.
"""

from __future__ import annotations

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import export, lax
from jax._src.interpreters import mlir
from jax.scipy import linalg, special

from generators.seeded import Random
from harness import command_line
from harness.tensors import write_data_sets

Function = Callable[..., Any]
# A function, and each argument as `dtype[sizes]`. A size that is a name is symbolic.
PROGRAMS: dict[str, tuple[Function, tuple[str, ...]]] = {}
SYMBOL_SIZES = [{"b": 3, "n": 8}, {"b": 1, "n": 5}]


def program(*arguments: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        PROGRAMS[function.__name__.replace("_", "-")] = (function, arguments)
        return function

    return register


@program("float32[4,6]", "float32[4,6]")
def arithmetic(x: Any, y: Any) -> Any:
    p = jnp.abs(x) + 0.5
    unary = (
        jnp.exp,
        jnp.expm1,
        jnp.tanh,
        jnp.sin,
        jnp.cos,
        jnp.tan,
        jnp.floor,
        jnp.ceil,
        jnp.round,
        jnp.sign,
        jnp.cbrt,
    )
    return (
        [f(x) for f in (*unary, lax.logistic, lax.round, jnp.square, jnp.exp2, jnp.isfinite, jnp.trunc, jnp.signbit)],
        [f(p) for f in (jnp.log, jnp.log1p, jnp.sqrt, lax.rsqrt, jnp.log2, jnp.reciprocal)],
        [f(x, y) for f in (jnp.arctan2, jnp.fmod, jnp.mod, jnp.hypot, jnp.logaddexp, jnp.copysign, jnp.nextafter)],
        (p**y, x**3, p**-2, lax.clamp(-0.5, x, 0.5), lax.clamp(y - 1, x, y), x != y, x >= y, jnp.nan_to_num(x / 0)),
        (lax.reduce_precision(x, 5, 10), lax.reduce_precision(x * 300, 4, 3), lax.optimization_barrier((x, y))),
    )


@program("float32[5,7]")
def special_functions(x: Any) -> Any:
    u, p = jnp.tanh(x) * 0.99, jnp.abs(x) * 3 + 0.1
    return (
        [f(x) for f in (lax.erf, lax.erfc, jnp.sinh, jnp.cosh, jnp.arcsinh, jnp.arctan, special.ndtr, lax.bessel_i1e)],
        [f(u) for f in (lax.erf_inv, jnp.arcsin, jnp.arccos, jnp.arctanh)],
        [f(p) for f in (lax.lgamma, lax.digamma, lax.bessel_i0e)],
        (jnp.arccosh(p + 1), lax.lgamma(0.25 - jnp.floor(p)), lax.digamma(0.25 - jnp.floor(p)), lax.erfc(p + 2)),
        (lax.zeta(p + 1.5, p), lax.polygamma(jnp.floor(p) % 3, p + 1), special.gammainc(p, p[::-1])),
    )


@program("float32[3,8]")
def activations(x: Any) -> Any:
    nn = jax.nn
    plain = (nn.relu, nn.relu6, nn.elu, nn.selu, nn.softplus, nn.silu, nn.gelu, nn.hard_swish, nn.mish, nn.leaky_relu)
    return [f(x) for f in (*plain, nn.softmax, nn.log_softmax, nn.glu, nn.standardize)], nn.gelu(x, approximate=False)


@program("int32[4,5]", "int32[4,5]", "uint8[6,4]")
def integers(a: Any, b: Any, u: Any) -> Any:
    a, wide = a - 4, a * -123456789 + b
    return (
        (a // (b + 1), a % (b + 1), lax.div(a, b), lax.rem(a, b), a**2, lax.pow(a.astype("float32"), b), jnp.sign(a)),
        (wide << b, wide >> b, lax.shift_right_logical(wide, b * 5), lax.shift_right_arithmetic(u * 31, u), ~wide),
        (a & b, a | b, a ^ b, lax.population_count(wide), lax.clz(wide), lax.clz(u), lax.population_count(u * 29)),
        (lax.bitcast_convert_type(u, "uint32"), lax.bitcast_convert_type(wide, "uint8"), a.astype(bool), -u),
        (lax.bitcast_convert_type(wide & 0x3FFFFFFF, "float32"), (a > 0) ^ (b > 3), (a > 0) < (b > 3), jnp.power(a, b)),
        (jnp.maximum(a > 0, b > 3), jnp.any(a > 2, 0), jnp.all(a > -3, 1), jnp.gcd(a, b), a @ b.T),
    )


@program("float32[2,3,4]")
def movement(x: Any) -> Any:
    return (
        (x.transpose(2, 0, 1), x.reshape(6, 4), x[:, ::-1], x[:, 1:, ::2], jnp.tile(x, (1, 2, 1)), jnp.roll(x, 1, 2)),
        (lax.pad(x, 1.5, [(1, 0, 0), (-1, 2, 1), (2, -3, 2)]), jnp.pad(x, 2, "reflect"), jnp.pad(x, 1), x[:, :0]),
        (lax.broadcast_in_dim(x, (2, 5, 3, 4), (0, 2, 3)), jnp.stack([x, -x], 1), jnp.split(x, [1], 2), jnp.eye(3)),
        (jnp.triu(x), jnp.repeat(x, 2, 1), jnp.diagonal(x, 0, 1, 2), jnp.arange(5.0), jnp.asarray([[1.5, 2], [3, 4]])),
        (jnp.asarray(np.arange(200) % 3 == 0), jnp.asarray(np.arange(200, dtype="int16")), jnp.linspace(0, 1, 7)),
    )


@program("float32[4,5,6]", "int32[4,5]")
def reductions(x: Any, k: Any) -> Any:
    return (
        (x.sum(1), x.max((0, 2)), x.min(), x.prod(0), x.mean(-1), x.var(1), x.argmax(1), x.argmin(), k.argmax(0)),
        (jnp.cumsum(x, 1), jnp.cumprod(x, 2), lax.cummax(x, 0), lax.cummin(x, 1, reverse=True), lax.cumlogsumexp(x)),
        (
            lax.reduce(k, 0, lax.bitwise_xor, [1]),
            lax.reduce(x, 2.0, lax.max, [0]),
            lax.reduce(k, -1, lax.bitwise_and, [0]),
        ),
        (lax.reduce(x, -jnp.inf, jnp.logaddexp, [1, 2]), special.logsumexp(x, 1), jnp.linalg.norm(x, axis=2)),
        (lax.associative_scan(jnp.add, x, axis=1), jnp.where(x > 1, jnp.nan, x).argmax(2), jnp.median(x, 1)),
    )


@program("float32[2,7,8,3]")
def windows(x: Any) -> Any:
    def pool(v: Any, init: float, f: Function, **more: Any) -> Any:
        return lax.reduce_window(v, init, f, (1, 3, 2, 1), (1, 2, 2, 1), ((0, 0), (1, 1), (0, 1), (0, 0)), **more)

    def first(v: Any) -> Any:
        return lax.reduce_window(v, -jnp.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 1), "VALID")

    return (
        (pool(x, -jnp.inf, lax.max), pool(x, jnp.inf, lax.min), pool(x, 0.0, lax.add), pool(x, 1.0, lax.mul), first(x)),
        (
            pool(x, 0.0, lax.add, base_dilation=(1, 2, 1, 1), window_dilation=(1, 1, 2, 1)),
            pool(x, -jnp.inf, jnp.logaddexp),
        ),
        (jax.grad(lambda v: (pool(v, -jnp.inf, lax.max) ** 2).sum())(x), jax.grad(lambda v: (first(v) ** 2).sum())(x)),
        (jax.grad(lambda v: (pool(v, 0.0, lax.add) ** 2).sum())(x), jax.jvp(first, (x,), (x * x,))),
    )


@program("float32[2,3,4]", "float32[2,4,5]", "float32[4]")
def products(a: Any, b: Any, v: Any) -> Any:
    narrow = [(t * 20).astype("int8") for t in (a, b)]
    return (
        (
            a @ b,
            a @ v,
            v @ v,
            v @ b,
            jnp.outer(v, v),
            jnp.einsum("bik,ckj->jbic", a, b),
            jnp.einsum("bik,bkj->ij", a, b),
        ),
        (jnp.einsum("bik,bik->k", a, a), jnp.tensordot(b, a, ((1, 0), (2, 0))), jnp.matmul(a, b, precision="highest")),
        (
            jnp.matmul(*narrow, preferred_element_type="int32"),
            jnp.matmul(a, b, precision="F32_F32_F32"),
            jnp.kron(v, v),
        ),
    )


@program("float32[2,9,8,4]", "float32[3,2,4,6]", "float32[3,3,1,8]")
def convolutions(x: Any, w: Any, depthwise: Any) -> Any:
    def conv(x: Any, w: Any, *strides: int, padding: Any = "SAME", **more: Any) -> Any:
        return lax.conv_general_dilated(x, w, strides, padding, dimension_numbers=("NHWC", "HWIO", "NHWC"), **more)

    def loss(x: Any, w: Any, depthwise: Any) -> Any:
        return (conv(x, w, 2, 1) ** 2).mean() + (conv(x, depthwise, 2, 2, feature_group_count=4) ** 2).mean()

    return (
        (conv(x, w, 1, 2, rhs_dilation=(2, 1)), conv(x, w, 1, 1, padding=((-1, 2), (0, -2)), lhs_dilation=(2, 3))),
        (
            lax.conv_transpose(x, w, (2, 2), "SAME"),
            jnp.convolve(x[0, 0, :, 0], w[:, 0, 0, 0]),
            conv(x, w, 1, 1, batch_group_count=2),
        ),
        (jax.grad(loss, (0, 1, 2))(x, w, depthwise), jax.image.resize(x, (2, 12, 5, 4), "bilinear")),
    )


@program("float32[6,5,4]", "int32[3,2]", "int32[]")
def gathers(x: Any, i: Any, k: Any) -> Any:
    return (
        (x[i], x[:, i - 3], x[i[:, 0], :, i[:, 1]], x[i, i % 5], jnp.take(x, i, 2, mode="fill", fill_value=7), x[k]),
        (jnp.take_along_axis(x[:3, :, 0], i % 5, 1), x[i[0], 1:3], jnp.take(x, i * 2, 1, mode="clip"), x[k, k, k]),
        (
            lax.dynamic_slice(x, (k, 1, k - 2), (2, 3, 4)),
            jax.vmap(lambda r, j: lax.dynamic_slice(r, j, (2, 3)))(x[:3], i),
        ),
        (lax.dynamic_update_slice(x, -x[:2, :2], (k, k, 0)), lax.dynamic_update_slice(x, -x[:, :1], (0, k, 0))),
        (lax.dynamic_update_slice(x, -x[:2], (k, 0, 0)), lax.dynamic_update_slice(x, -x[:2, :1], (1, 2, 0))),
        (
            jnp.searchsorted(jnp.sort(x[0, :, 0]), x[1]),
            jnp.interp(x[0], jnp.arange(-2.0, 3), x[1, :, 0]),
            jax.nn.one_hot(i, 8),
        ),
    )


@program("float32[6,5]", "int32[4]", "float32[4,5]")
def scatters(x: Any, i: Any, u: Any) -> Any:
    once = jnp.argsort(i) * 2
    return (
        (x.at[i].add(u), x.at[i].mul(u), x.at[i].max(u), x.at[i].min(u), x.at[once].set(u), x.at[i].subtract(u)),
        (x.at[i, i % 5].add(1.0), x.at[:4, once].set(u[:, :4]), x.at[1:3, 2].set(9.0), x.at[i[0], 1:4].add(u[0, :3])),
        (jax.ops.segment_sum(u, i, 5), jnp.bincount(i, length=6), jax.grad(lambda t: (t[i] ** 2).sum())(x)),
        (
            jax.vmap(lambda r, j: r.at[j].add(2.0))(u, i),
            jax.vmap(lambda r, j: lax.dynamic_update_slice(r, r[:2], (j,)))(u, i),
        ),
        (
            x.at[once].apply(jnp.sin),
            jnp.unique(i, size=4, fill_value=0),
            jnp.nonzero(x > 0, size=9),
            jnp.histogram(x, 4),
        ),
    )


@program("float32[4,9]", "int32[4,9]")
def sorting(x: Any, k: Any) -> Any:
    odd = jnp.where(k == 0, jnp.nan, jnp.where(k == 1, -0.0, jnp.where(k == 2, 0.0, x)))
    return (
        (
            jnp.sort(x),
            jnp.argsort(x, 0),
            jnp.sort(k, descending=True),
            jnp.argsort(k),
            lax.top_k(x, 3),
            lax.top_k(k, 4),
        ),
        (
            lax.sort((k, x, x * 2), num_keys=2),
            jnp.lexsort(k),
            jnp.argsort(odd),
            jnp.partition(x, 2),
            jnp.quantile(x, 0.3),
        ),
    )


@program("float32[5,4]", "int32[]")
def control(x: Any, k: Any) -> Any:
    def step(carry: Any, row: Any) -> Any:
        carry = lax.cond(row[0] > 0, lambda: carry + row, lambda: jnp.tanh(carry) * x[0])
        return carry, (carry.sum(), lax.fori_loop(0, 3, lambda i, v: v * 0.5 + i, row))

    def halve(v: Any) -> Any:
        return lax.while_loop(lambda s: jnp.abs(s[0]).max() > 0.1, lambda s: (s[0] / 2, s[1] + 1), (v, 0))

    return (
        (lax.scan(step, x[0], x), lax.scan(step, x[1], x, reverse=True), halve(x), jax.vmap(halve)(x), halve(x * 0)),
        (
            lax.switch(k - 3, [jnp.sin, jnp.cos, jnp.exp, jnp.abs], x),
            lax.fori_loop(0, k, lambda i, v: v + x[i % 5], x[0]),
        ),
        (jax.grad(lambda v: lax.scan(lambda c, r: (jnp.tanh(c * r), c), v[0], v)[1].sum())(x), lax.map(jnp.sum, x)),
    )


@program("uint32[2]")
def random_bits(seed: Any) -> Any:
    r = jax.random
    a, b, c = r.split(r.wrap_key_data(seed), 3)
    return (
        (
            r.bits(a, (3, 5)),
            r.uniform(a, (7,)),
            r.normal(b, (4, 4)),
            r.bernoulli(c, 0.3, (9,)),
            r.randint(a, (6,), 0, 10),
        ),
        (
            r.permutation(b, 9),
            r.categorical(c, jnp.zeros((5, 7))),
            r.key_data(r.fold_in(a, 5)),
            r.truncated_normal(c, -1, 2, (5,)),
        ),
    )


@program("uint32[4]")
def bit_generator(seed: Any) -> Any:
    algorithms = (lax.RandomAlgorithm.RNG_DEFAULT, lax.RandomAlgorithm.RNG_PHILOX, lax.RandomAlgorithm.RNG_THREE_FRY)
    return [
        lax.rng_bit_generator(seed * 123456789, shape, "uint32", a) for a in algorithms for shape in ((3, 5), (3, 4, 2))
    ]


@program("float32[2,5,5]", "float32[2,5,3]")
def linear_algebra(a: Any, b: Any) -> Any:
    spd = a @ a.mT + 5 * jnp.eye(5)
    factor = jnp.linalg.cholesky(spd)
    solve = lax.linalg.triangular_solve
    return (
        (factor, linalg.cho_solve((factor, True), b), solve(spd, b.mT, transpose_a=True, unit_diagonal=True)),
        (solve(spd, b, left_side=True), jnp.linalg.det(a[:, :3, :3]), jnp.trace(a, 0, 1, 2), jnp.cross(b[0], b[1])),
        (jnp.linalg.matrix_power(a, 3), jax.scipy.sparse.linalg.cg(spd[0], b[0, :, 0])[0]),
        (jnp.linalg.solve(spd, b), jnp.linalg.inv(spd), jnp.linalg.slogdet(a)),
    )


@program("float32[3,8]", "float32[3,8]")
def fourier(x: Any, y: Any) -> Any:
    z, spectrum = lax.complex(x, y), jnp.fft.rfft(x)
    results = (jnp.fft.fft(z), jnp.fft.ifft2(z), spectrum, z * z.conj() / (z + 3), jnp.exp(z) - z.sum(0), z.T[1:] @ z)
    return (
        [(r.real, r.imag) for r in results],
        jnp.abs(spectrum),
        jnp.fft.irfft(spectrum * spectrum),
        jnp.fft.irfft2(z, (3, 7)),
    )


@program("float32[4,6]")
def narrow_floats(x: Any) -> Any:
    brain, half = x.astype("bfloat16"), x.astype("float16")
    results = (
        brain * 4,
        half * 2,
        jnp.matmul(brain, brain.T, preferred_element_type="float32"),
        x.astype("float8_e4m3fn"),
    )
    return [r.astype("float32") for r in results], (x * 1e10).astype("int32"), jnp.where(x > 0, brain, -jnp.inf) > 0


@program("float32[8,6]", "int32[8]", "float32[6,16]", "float32[16]", "float32[16,8]")
def gradient_step(x: Any, labels: Any, *weights: Any) -> Any:
    def loss(w: Any) -> Any:
        h = jax.checkpoint(jax.nn.gelu)(jax.nn.standardize(x @ w[0] + w[1]))
        attended = jax.nn.dot_product_attention(*[h.reshape(1, 8, 2, 8)] * 3, is_causal=True).reshape(8, 16)
        return -jnp.take_along_axis(jax.nn.log_softmax(jax.nn.relu(attended) @ w[2]), labels[:, None], 1).mean()

    value, gradients = jax.value_and_grad(loss)(weights)
    return value, [w - 0.1 * g / (jnp.sqrt(g * g) + 1e-2) for w, g in zip(weights, gradients, strict=True)]


@program("float32[b,n,4]", "int32[b,n]", "float32[8,4]")
def symbolic(x: Any, ids: Any, table: Any) -> Any:
    b, n = ids.shape
    scores = jnp.where(jnp.tril(jnp.ones((n, n), bool)), jnp.einsum("bqd,bkd->bqk", x, x + table[ids]), -jnp.inf)
    return (
        (jax.nn.softmax(scores) @ x, x.reshape(b * n, 2, 2), jnp.concatenate([x, x], 1), x.mean(1), x[:, 1:], x[:, -1]),
        (jnp.pad(x, ((0, 0), (1, n), (0, 0))), jnp.arange(n), x[:, ::2], x.argmax(1), jnp.cumsum(x, 1), jnp.sort(x, 1)),
        (
            lax.scan(lambda c, r: (c + r, c * r), x[0], x),
            x.at[:, 0].set(1.0),
            jnp.take_along_axis(x[..., 0], ids % n, 1),
        ),
        (
            lax.conv_general_dilated(x, table.reshape(2, 4, 4), (2,), "SAME", dimension_numbers=("NWC", "WIO", "NWC")),
            x[:, ::-1],
        ),
        (
            lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 1), (1, 1, 1), "SAME"),
            lax.top_k(x, 2),
            jax.grad(lambda t: t[ids].sum())(table),
        ),
    )


@program("float32[2*b,3]", "float32[b+1]")
def derived_sizes(x: Any, y: Any) -> Any:
    return x.reshape(-1, 6) * y[1:, None], jnp.zeros(x.shape[0] // 2 + 3) + x.shape[0]


@program("float32[4,3]")
def annotated(x: Any) -> Any:
    def twice(v: Any) -> Any:
        return v * 2

    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), ("device",))
    pinned = lax.with_sharding_constraint(x, jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("device")))
    return {"sum": lax.composite(twice, name="mine.twice")(pinned) + 1, "same": x}


def argument(text: str, sizes: dict[str, int], random: Random) -> np.ndarray:
    """Floats are normal, and integers lie from 0 to 7."""
    dtype, _, extents = text.removesuffix("]").partition("[")
    shape = [eval(extent, {}, sizes) for extent in extents.split(",") if extent]
    return (random.normal(*shape) if dtype.startswith("float") else random.ids(8, *shape)).astype(dtype)


def write(out: Path, name: str) -> None:
    function, arguments = PROGRAMS[name]
    jitted, scope, random = jax.jit(function, keep_unused=True), export.SymbolicScope(), Random()
    parts = [text.removesuffix("]").partition("[") for text in arguments]
    specs = [jax.ShapeDtypeStruct(export.symbolic_shape(shape, scope=scope), dtype) for dtype, _, shape in parts]
    if any(export.is_symbolic_dim(size) for spec in specs for size in spec.shape):
        pretty = located = export.export(jitted)(*specs).mlir_module()
    else:
        pretty, located = (jitted.lower(*specs).as_text(debug_info=debug) for debug in (False, True))
    with mlir.make_ir_context():
        module = mlir.ir.Module.parse(located)
        generic = module.operation.get_asm(print_generic_op_form=True, enable_debug_info=True)
    calls = [[argument(text, sizes, random) for text in arguments] for sizes in SYMBOL_SIZES]
    data_sets = [
        ([("", a) for a in call], [("", np.asarray(r)) for r in jax.tree.leaves(jitted(*call))]) for call in calls
    ]
    for folder, text in ((out / name, pretty), (out / f"{name}-generic", generic)):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        write_data_sets(folder, data_sets)
        (folder / "model.mlir").write_text(text)


def main() -> None:
    parser = command_line.parser(__doc__)
    parser.add_argument("out_dir", type=Path)
    parser.add_argument("names", nargs="*", metavar="name", help=f"default: all of {', '.join(PROGRAMS)}")
    args = parser.parse_args()
    for name in args.names or PROGRAMS:
        write(args.out_dir, name)


if __name__ == "__main__":
    main()
