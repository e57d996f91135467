"""Time greedy generation in rulec and in ONNX Runtime GenAI.

    python -m benchmarks.generation MODEL_DIR... [--threads N...] [--rounds N]

Each engine gets a new process in each round, they take turns, and the best of each figure counts. A process reads
prompts of 16, 128 and 1,024 tokens, twice each, and writes 32 tokens after each. "read" is prompt tokens a second,
up to the first that is written, and "write" is tokens a second after that. "start" is the seconds from opening the file
to a second token, with rulec's compile cache filled, and "cold" the same with it empty. MiB is the peak, with Python.
"""

from __future__ import annotations

import json
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from harness import command_line, measure, table
from harness.generation import Decoder, prompt

GENERATED = 32
RATES = ["read 128", "read 1024", "write at 16", "write at 1024"]

Generate = Callable[[list[int], int], Iterator[int]]


def open_rulec(folder: Path, threads: int) -> Generate:
    import rulec

    session = rulec.InferenceSession(folder / "model.onnx", threads=threads)
    return lambda ids, count: Decoder(session, folder).generate(ids, count)


def open_genai(folder: Path, threads: int) -> Generate:
    import onnxruntime_genai as genai

    config = genai.Config(str(folder))
    config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": threads}}}}))
    model = genai.Model(config)
    decoder = json.loads((folder / "genai_config.json").read_bytes())["model"]["decoder"]
    # It sizes a sliding cache by the longest text, and refuses one that is shorter than the window.
    window = decoder.get("sliding_window", {}).get("window_size", 0)

    def generate(ids: list[int], count: int) -> Iterator[int]:
        parameters = genai.GeneratorParams(model)
        length = len(ids) + count
        parameters.set_search_options(do_sample=False, min_length=length, max_length=max(length + 1, window))
        generator = genai.Generator(model, parameters)
        generator.append_tokens(ids)
        for _ in range(count):
            generator.generate_next_token()
            yield int(generator.get_next_tokens()[0])

    return generate


ENGINES = {"GenAI": open_genai, "rulec": open_rulec}


def measure_engine(engine: str, folder: Path, threads: int, lengths: list[int]) -> dict[str, float]:
    prompts, start = {length: prompt(folder, length) for length in [4, *lengths]}, time.perf_counter()
    generate = ENGINES[engine](folder, threads)
    list(generate(prompts[4], 2))
    figures = {"start": time.perf_counter() - start}
    for length in lengths:
        start = time.perf_counter()
        times = [time.perf_counter() for _ in generate(prompts[length], GENERATED)]
        rates = {"read": length / (times[0] - start), "write at": (GENERATED - 1) / (times[-1] - times[0])}
        figures |= {f"{name} {length}": max(rate, figures.get(f"{name} {length}", 0)) for name, rate in rates.items()}
    return figures | {"MiB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}


def apart(engine: str, folder: Path, threads: int, lengths: list[int]) -> dict[str, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure_engine, engine, folder, threads, lengths).result()


def compare(folder: Path, threads: int, rounds: int) -> None:
    with tempfile.TemporaryDirectory() as cache:
        os.environ["RULEC_CACHE_DIR"] = cache
        cold = apart("rulec", folder, threads, [])["start"]
        turns = [{name: apart(name, folder, threads, [16, 128, 1024] * 2) for name in ENGINES} for _ in range(rounds)]
    best = {name: {rate: max(turn[name][rate] for turn in turns) for rate in RATES} for name in ENGINES}
    ours, theirs = best["rulec"], best["GenAI"]
    rates = [f"{ours[rate]:.0f} / {theirs[rate]:.0f} ({ours[rate] / theirs[rate]:.2f})" for rate in RATES]
    least = {
        cost: [min(turn[name][cost] for turn in turns) for name in ("rulec", "GenAI")] for cost in ("start", "MiB")
    }
    table.row(
        folder.name,
        threads,
        *rates,
        "{:.2f} / {:.2f}".format(*least["start"]),
        f"{cold:.1f}",
        "{:.0f} / {:.0f}".format(*least["MiB"]),
    )


def main() -> int:
    parser = command_line.parser(__doc__)
    parser.add_argument("model_dirs", nargs="+", type=Path)
    parser.add_argument("--threads", type=measure.positive, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=measure.positive, default=2)
    args = command_line.parse_with_flags(parser)
    os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENBLAS_NUM_THREADS="1")
    print("Each cell is rulec / GenAI.\n")
    table.header("file", "threads", *RATES, "start", "cold", "MiB")
    for folder in args.model_dirs:
        for threads in args.threads:
            compare(folder, threads, args.rounds)
    return 0


if __name__ == "__main__":
    sys.exit(main())
