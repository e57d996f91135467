"""Use the page of `rulec inspect --html` in headless Chromium, on a graph of 2,500 nodes with markup for names.

    python -m suites.checks.page [--screenshot FILE.png]

The binary is $RULEC, or else `rulec` on PATH; the browser is `chromium` on PATH.
"""

from __future__ import annotations

import html
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import onnx

from generators.onnx import large_graphs
from harness import command_line
from harness.binary import rulec

NAME = '</script><img src=x onerror="document.title=1"><!-- GRAPH_DATA'

# What a user would do: find a rule, step to its first node, and follow an operand.
SCRIPT = """<script>
const input = document.querySelector("input"), panel = () => document.querySelector("aside").textContent;
const find = (text) => {
  input.value = text;
  input.dispatchEvent(new Event("input"));
  input.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter" }));
  return panel();
};
const seen = { named: find("onerror"), rule: find("transpose_before_split") };
document.querySelector("aside button").click();
seen.operand = panel();
seen.boxes = [...document.querySelectorAll("#before g")].map((box) => box.getAttribute("transform"));
seen.placed = find("cpu:1");
seen.hues = new Set([...document.querySelectorAll("#after g")].map((box) => box.getAttribute("style"))).size;
seen.images = document.images.length;
document.body.dataset.seen = JSON.stringify(seen);
</script>"""


def chromium(folder: Path, page: Path, *flags: str) -> str:
    quiet = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
    command = ["chromium", "--headless", "--disable-gpu", "--no-first-run", f"--user-data-dir={folder}/profile", *quiet]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--no-sandbox")
    return subprocess.run([*command, *flags, page.as_uri()], check=True, capture_output=True, text=True).stdout


def use(model: Path, page: Path, *flags: str) -> Any:
    """What the script saw."""
    rulec("inspect", model, "--html", page, *flags)
    page.write_text(page.read_text() + SCRIPT)
    reported = re.search('data-seen="([^"]*)"', chromium(page.parent, page, "--dump-dom"))
    if not reported:
        sys.exit("the page's script failed")
    return json.loads(html.unescape(reported[1]))


def main() -> int:
    parser = command_line.parser(__doc__)
    parser.add_argument("--screenshot", type=Path)
    screenshot = parser.parse_args().screenshot
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        source, page = folder / "model.onnx", folder / "page.html"
        large_graphs.write(source, large_graphs.attention, 2500)
        model = onnx.load(source)
        model.graph.node[5].name = NAME
        onnx.save(model, source)
        placed = use(source, page, "--clusters", "--place", "MatMul=cpu:1", "--pipeline", "portable")
        seen = use(source, page)
        if screenshot:
            chromium(folder, page, f"--screenshot={screenshot.resolve()}", "--window-size=1500,900")
    checks = {
        "every node has a place of its own": len(set(seen["boxes"])) == len(model.graph.node) + 2,
        "a name stays text": NAME in seen["named"] and seen["images"] == 0,
        "a node shows the rule that made it": "rule transpose_before_split {" in seen["rule"],
        "an operand leads to its node": seen["operand"].startswith("Reshape"),
        "a node shows its cluster": "on cpu:1/cluster:" in placed["placed"],
        "clusters have colours": placed["hues"] > 10 and seen["hues"] == 1,
    }
    for what, holds in checks.items():
        print("ok    " if holds else "FAILED", what)
    return 0 if all(checks.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
