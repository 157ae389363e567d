"""Where `histonote` and `python -m histonote` start."""

import os
import signal
import sys


def main() -> None:
    # Until a command has files to clear away, Ctrl-C may just end it, without a traceback.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # closed by the caller, who wants none of it
            setattr(sys, name, open(os.devnull, "w"))  # noqa: PTH123, SIM115
    from histonote import cli

    try:
        cli.main(prog_name="histonote")
    except OSError as error:  # click prints --help itself, before a command can catch this
        from histonote.cli.terminal import NOTHING_DONE, discard

        discard(sys.stdout)
        sys.stderr.write(f"error: standard output: {error.strerror}; check its free space.\n")
        sys.exit(NOTHING_DONE)


if __name__ == "__main__":
    main()
