"""The `rulec` command."""

import signal
import sys

from . import _native


def main() -> int:
    # Python's handler would only take note, and act once the command had finished.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return 0 if _native.command_line(["rulec", *sys.argv[1:]]) else 1


if __name__ == "__main__":
    sys.exit(main())
