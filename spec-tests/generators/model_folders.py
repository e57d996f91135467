"""The command line of the scripts that write models, a folder for each."""

from __future__ import annotations

import argparse
import shutil
import time
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from harness.tensors import DataSet, write_data_sets

Recipe = Callable[[Path], list[DataSet]]  # writes the model into a folder, returns its data sets


def write_all(known: Collection[str], default: Collection[str], write: Callable[[str, Path], None]) -> None:
    """`write` fills the folder of the model with that name."""
    parser = argparse.ArgumentParser(description="Write models with reference inputs and outputs.")
    parser.add_argument("out_dir", type=Path)
    parser.add_argument("names", nargs="*", metavar="name", help=f"default: {', '.join(default)}")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in known]:
        parser.error(f"unknown model {', '.join(unknown)}; choose from {', '.join(known)}")
    for name in args.names or default:
        done, draft = args.out_dir / name, args.out_dir / f".{name}.partial"
        if done.exists():
            print(f"{name}: already there")
            continue
        start = time.perf_counter()
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        write(name, draft)
        draft.rename(done)  # an interrupted run never looks finished
        size = sum(file.stat().st_size for file in done.rglob("*") if file.is_file()) / 1e6
        print(f"{name}: {size:.1f} MB with data in {time.perf_counter() - start:.0f} s", flush=True)


def write_recipes(recipes: Mapping[str, Recipe]) -> None:
    write_all(recipes, recipes, lambda name, folder: write_data_sets(folder, recipes[name](folder)))
