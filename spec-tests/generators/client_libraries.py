"""Install the libraries of `setup/client-libraries.txt` in a folder, for `suites/checks/clients.py`."""

import subprocess
import sys
from pathlib import Path

from harness import command_line

LIST = Path(__file__).parents[1] / "setup/client-libraries.txt"
INSTALL = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-deps"]


def main() -> None:
    parser = command_line.parser(__doc__)
    parser.add_argument("out")
    subprocess.run([*INSTALL, "--target", parser.parse_args().out, "-r", str(LIST)], check=True)


if __name__ == "__main__":
    main()
