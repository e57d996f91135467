"""The `rulec` command. As `python -m rulec`, it also runs a program with rulec in ONNX Runtime's place."""

import signal
import sys

from . import _native


def main() -> int:
    # Python's handler would only take note, and act once the command had finished.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return 0 if _native.command_line(["rulec", *sys.argv[1:]]) else 1


if __name__ == "__main__":
    from ._launch import launch, names_a_program

    if names_a_program(sys.argv[1:]):
        launch(sys.argv[1:])
    else:
        sys.exit(main())
