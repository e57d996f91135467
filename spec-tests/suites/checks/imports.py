"""Fails if the modules of a crate import each other in a circle, or a stage imports what it must never know.

An import counts for the file that defines the item, through any re-exports. The halves of one recursion may import each
other, and each says so in its header, with the words "one recursion".
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[3]
EXCUSE = "one recursion"
# What the files in a folder must not mention. Cargo's manifests keep the crates apart in other ways.
UNKNOWN = {
    "lang/formats/src": r"\brulec_(optimize|rules|codegen)\b",
    "engine/optimize/src": r"\brulec_(formats|codegen|runtime)\b",
    "engine/compile/src": r"\brulec_(formats|runtime)\b|\b(fs|thread)::",
    "engine/runtime/src": r"\brulec_(dsl|optimize|formats)\b|\b(Graph|Node|Core)\b",
    # The public API is what the crate's root exports, and `tools`.
    "engine/rulec/src/cli": r"\brulec_\w+::|\bcrate::(?!tools\b)[a-z_]+::",
}

Name = tuple[str, ...]


def names_in(tree: str) -> Iterator[Name]:
    """`a::{b, c::d}` gives `a::b` and `a::c::d`."""
    open_paths: list[Name] = [()]
    path: Name = ()
    for token in [*re.findall(r"\bas \w+|\w+|[{},*]", tree), ","]:
        if token == "{":
            open_paths.append(path)
        elif token in "},":
            if path != open_paths[-1]:
                yield path
            if token == "}":
                open_paths.pop()
            path = open_paths[-1]
        elif not token.startswith("as ") and (token != "self" or not path):
            path += (token,)


class Crate:
    def __init__(self, source: Path) -> None:
        self.files: dict[Name, Path] = {}
        for file in source.rglob("*.rs"):
            parts = file.relative_to(source).with_suffix("").parts
            if parts != ("main",) and parts[-1] != "tests":
                self.files[parts[:-1] if parts[-1] in ("mod", "lib") else parts] = file
        self.code = {
            module: re.sub(r'//.*|"(?:[^"\\\n]|\\.)*"', "", file.read_text().split("#[cfg(test)]\nmod tests {")[0])
            for module, file in self.files.items()
        }
        self.exports = {
            (*module, name[-1]): self.absolute(module, name)
            for module, code in self.code.items()
            for tree in re.findall(r"\bpub(?:\(\w+\))? use ([^;]+);", code)
            for name in names_in(tree)
        }

    def absolute(self, module: Name, name: Name) -> Name:
        if name[0] == "super":
            return self.absolute(module[:-1], name[1:] if name[1:2] == ("super",) else ("self", *name[1:]))
        if name[0] in ("crate", "self"):
            return (module if name[0] == "self" else ()) + name[1:]
        return module + name if (*module, name[0]) in self.files else ("::", *name)

    def home(self, name: Name) -> Name | None:
        """The module that defines an item, if it is of this crate."""
        if name[:1] == ("::",):
            return None
        depth = max(depth for depth in range(len(name) + 1) if name[:depth] in self.files)
        export = self.exports.get(name[: depth + 1]) if depth < len(name) else None
        macro = next((at for at, code in self.code.items() if name and f"macro_rules! {name[-1]} " in code), None)
        return self.home(export) if export else macro or name[:depth]

    def imports(self, module: Name) -> set[Name]:
        code = re.sub(r"\bpub(?:\(\w+\))? use [^;]+;", "", self.code[module])
        trees = re.findall(r"\buse (\w+::[^;]+);", code)
        trees += re.findall(r"(?<![\w:$])\w+(?:::\w+)+", re.sub(r"\buse [^;]+;", "", code))
        homes = (self.home(self.absolute(module, name)) for tree in trees for name in names_in(tree))
        return {home for home in homes if home is not None and home != module}

    def circles(self) -> Iterator[list[Path]]:
        excused = {module for module, file in self.files.items() if EXCUSE in file.read_text().split("\n\n")[0]}
        graph = {at: self.imports(at) - (excused if at in excused else set()) for at in self.files}
        while True:
            try:
                TopologicalSorter(graph).prepare()
                return
            except CycleError as error:
                circle = error.args[1][::-1]
                yield [self.files[module] for module in circle]
                graph[circle[0]].discard(circle[1])


def trespasses() -> Iterator[str]:
    for folder, pattern in UNKNOWN.items():
        files = sorted((ROOT / folder).rglob("*.rs"))
        if not files:
            yield f"{folder} has no Rust files"
        for file in files:
            if found := re.search(pattern, re.sub(r"//.*", "", file.read_text())):
                yield f"{file.relative_to(ROOT)} must not know `{found[0]}`"


def main() -> None:
    faults = list(trespasses())
    for top in ("lang", "rules", "engine", "codegen"):
        for root in sorted((ROOT / top).rglob("src/lib.rs")):
            circles = Crate(root.parent).circles()
            faults += [" -> ".join(str(file.relative_to(ROOT)) for file in circle) for circle in circles]
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
