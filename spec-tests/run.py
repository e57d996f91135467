#!/usr/bin/env python3
"""Run suites and benchmarks against the binary $RULEC, after making the packages, cases and models that they need.

    run.py                 list them
    run.py NAME...         run these suites, benchmarks or groups, until a step fails
    run.py --make NEED...  only make packages (packages/test), cases (traps) or models (models/minilm)

It never builds rulec. README.md, beside this file, describes the suites' files and the variables that count.
"""

from __future__ import annotations

import subprocess
import sys

from harness import command_line
from runner import catalogue, steps
from runner.catalogue import RunnerError
from runner.workshop import Workshop


def print_list() -> None:
    for name, suite in catalogue.suites().items():
        print(f"{name:16}{suite.group:7}{suite.about}")


def main() -> None:
    parser = command_line.parser(__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--make", nargs="+", default=[], metavar="NEED")
    parser.add_argument("-n", "--dry-run", action="store_true", help="print the commands, and run none")
    args = parser.parse_args()
    if not args.names and not args.make:
        print_list()
        return
    chosen, workshop = catalogue.select(args.names), Workshop(args.dry_run)
    for need in args.make:
        workshop.make(need)
    for name, suite in chosen.items():
        print(f"== {name}", flush=True)
        steps.run(suite, workshop)


if __name__ == "__main__":
    try:
        main()
    except RunnerError as error:
        sys.exit(f"error: {error}")
    except subprocess.CalledProcessError as error:
        sys.exit(f"error: the last command exited with {error.returncode}")
    except KeyboardInterrupt:
        sys.exit(130)
