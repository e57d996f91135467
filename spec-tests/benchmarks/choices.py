"""How often the search picks a form that is within 10% of the fastest, on one thread.

    python -m benchmarks.choices [NAME...] [--runs N] [--rounds N]

It sweeps convolutions, alone and three in a row, and chains of products. Each form is written out and timed with no
choice left to make, and a dump of the passes says which of them the search takes.
"""

from __future__ import annotations

import argparse
import json
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from harness import command_line, measure, table
from harness.binary import RULEC

TOLERANCE = 1.1
CHOICES = ["convolve_channels_last", "convolve_by_winograd", "multiply_right_first", "multiply_left_first"]

# Batch, channels, filters, side of the image, side of the window, stride, and groups.
CONVOLUTIONS = [
    *[(1, 3, 32, 224, 3, 2, 1), (1, 3, 64, 112, 7, 2, 1), (1, 64, 3, 64, 3, 1, 1), (1, 48, 96, 56, 3, 2, 1)],
    *[(1, 16, 16, 96, 3, 1, 1), (1, 32, 32, 56, 3, 1, 1), (1, 64, 64, 56, 3, 1, 1), (1, 128, 128, 28, 3, 1, 1)],
    *[(1, 256, 256, 14, 3, 1, 1), (1, 512, 512, 7, 3, 1, 1), (8, 64, 64, 28, 3, 1, 1), (1, 32, 32, 40, 5, 1, 1)],
    *[(1, 64, 256, 56, 1, 1, 1), (1, 512, 128, 20, 1, 1, 1), (1, 1024, 256, 14, 1, 1, 1), (1, 2048, 512, 7, 1, 1, 1)],
    *[(1, 16, 96, 112, 1, 1, 1), (1, 256, 21, 64, 1, 1, 1), (1, 128, 128, 28, 3, 1, 8)],
    *[
        (1, 32, 32, 112, 3, 1, 32),
        (1, 144, 144, 56, 3, 2, 144),
        (1, 576, 576, 14, 3, 1, 576),
        (1, 240, 240, 28, 5, 1, 240),
    ],
]
# The four sizes of a chain of three matrices, and how many of them are weights.
PRODUCTS = [
    *[(256, 256, 256, 16, 0), (16, 256, 256, 256, 0), (512, 32, 512, 32, 0), (48, 64, 48, 64, 0), (96, 64, 96, 64, 0)],
    *[
        (128, 256, 192, 4, 0),
        (256, 512, 32, 512, 2),
        (256, 256, 192, 256, 2),
        (256, 256, 96, 256, 2),
        (1, 768, 256, 768, 2),
    ],
]


@dataclass
class Case:
    name: str
    inputs: str
    written: str
    # Each form, by the rule that makes it. The first is the written one, which takes no rule.
    forms: dict[str, str]


def convolution(sizes: tuple[int, ...], layers: int) -> Case:
    batch, channels, filters, side, window, stride, groups = sizes
    pads = f"pads = {[window // 2] * 4}"
    sliding = f"strides = [{stride}, {stride}], dilations = [1, 1], {pads}"

    def chain(op: str, settings: str) -> str:
        text = "x"
        for layer in range(layers):
            outputs, inputs = (channels, filters) if layer % 2 else (filters, channels)
            shape = [outputs, inputs // groups, window, window]
            text = f"Relu({op}({text}, seeded(f32, {shape}, {layer}), seeded(f32, [{outputs}], 9), {settings}))"
        return text

    grouped = f"{sliding}, group = {groups}"
    last = chain("cpu.DepthwiseConv", sliding) if groups == channels else chain("cpu.ChannelsLastConv", grouped)
    forms = {"written": chain("Conv", grouped), "convolve_channels_last": last}
    if (window, stride, groups) == (3, 1, 1):
        forms["convolve_by_winograd"] = chain("cpu.WinogradConv", pads)
    name = f"conv{layers}-{batch}x{channels}x{side}-{filters}x{window}s{stride}g{groups}"
    return Case(name, f"x: f32{[batch, channels, side, side]}", forms["written"], forms)


def product(sizes: tuple[int, ...]) -> Case:
    *sides, weights = sizes
    shapes = {name: sides[at : at + 2] for at, name in enumerate("abc")}
    inputs = list(shapes)[: 3 - weights]
    a, b, c = (name if name in inputs else f"seeded(f32, {shape}, 1)" for name, shape in shapes.items())
    # The search would multiply two weights out beforehand.
    right = f"seeded(f32, {[sides[1], sides[3]]}, 1)" if weights == 2 else f"MatMul({b}, {c})"
    forms = {"written": f"MatMul(MatMul({a}, {b}), {c})", "multiply_right_first": f"MatMul({a}, {right})"}
    declared = ", ".join(f"{name}: f32{shapes[name]}" for name in inputs)
    return Case(f"chain-{'x'.join(map(str, sides))}w{weights}", declared, forms["written"], forms)


def cases() -> Iterator[Case]:
    yield from (convolution(sizes, 1) for sizes in CONVOLUTIONS)
    yield from (convolution(sizes, 3) for sizes in CONVOLUTIONS if sizes[5] == 1 and min(sizes[1:3]) > 3)
    yield from map(product, PRODUCTS)


def write(path: Path, case: Case, body: str) -> Path:
    path.write_text(f"use onnx\ngraph({case.inputs}) {{ {body} }}\n")
    return path


def pick(case: Case, scratch: Path, args: argparse.Namespace) -> str:
    """The form of most of the layers."""
    model = write(scratch / "written.graph", case, case.written)
    measure.run([args.rulec, "inspect", model, "--clusters", "--dump", scratch / "dump"])
    result = max((scratch / "dump").glob("*.graph")).read_text()
    counts = {rule: result.count(f", by {rule}") for rule in list(case.forms)[1:]}
    counts["written"] = max(case.written.count("Conv("), 1) - sum(counts.values())
    return max(counts, key=lambda form: counts[form])


def times(case: Case, scratch: Path, args: argparse.Namespace) -> dict[str, float]:
    def bench(model: Path) -> float:
        command = [args.rulec, "bench", model, "--threads", 1, "--runs", args.runs, "--json"]
        command += [word for rule in CHOICES for word in ("--disable", rule)]
        return float(json.loads(measure.run(command, 1).stdout)["median_ms"][0])

    contenders: dict[str, Callable[[], float]] = {
        form: partial(bench, write(scratch / f"{form}.graph", case, body)) for form, body in case.forms.items()
    }
    return measure.alternate(case.name, contenders, args.rounds)


def main() -> None:
    parser = command_line.parser(__doc__)
    parser.add_argument("names", nargs="*", help="parts of the names of the cases to take; by default, all")
    parser.add_argument("--rounds", type=measure.positive, default=3, help="turns that each form gets")
    parser.add_argument("--runs", type=measure.positive, default=20, help="timed runs in each turn")
    parser.add_argument("--rulec", default=RULEC, help="default: $RULEC, or else rulec")
    args = parser.parse_args()
    table.header("case", "pick", "ms", "fastest", "ms", "ratio")
    ratios = []
    for case in (case for case in cases() if not args.names or any(name in case.name for name in args.names)):
        with tempfile.TemporaryDirectory() as scratch:
            picked, ms = pick(case, Path(scratch), args), times(case, Path(scratch), args)
        fastest = min(ms, key=lambda form: ms[form])
        ratios.append(ms[picked] / ms[fastest])
        table.row(case.name, picked, f"{ms[picked]:.3f}", fastest, f"{ms[fastest]:.3f}", table.cell(ratios[-1]))
    print(f"\n{sum(ratio <= TOLERANCE for ratio in ratios)} of {len(ratios)} picks are within 10% of the fastest form")


if __name__ == "__main__":
    main()
