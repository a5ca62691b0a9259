"""The `pydet` command. Each command imports what it needs as it runs, so that --help is instant."""

import io
import sys
import warnings
from collections.abc import Sequence

from pydet.cli.messages import INTERRUPTED, USER_ERROR, complain, show_warning
from pydet.cli.stopping import stopping_like_ctrl_c
from pydet.errors import InputError, MissingExtraError, detectors_extra


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command and gives its exit status. A user's mistake is one line, never a traceback."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Not every terminal can show every name.
    try:
        with stopping_like_ctrl_c():
            return _run(arguments)
    except KeyboardInterrupt:
        return INTERRUPTED


def _run(arguments: list[str]) -> int:
    try:
        with warnings.catch_warnings(), detectors_extra():
            warnings.showwarning = show_warning
            status = _dispatch(arguments)
        print(end="", flush=True)  # A full disk or a closed pipe may show only now.
        return status
    except (InputError, MissingExtraError, OSError, MemoryError) as error:
        complain(error)
        return USER_ERROR


def _dispatch(arguments: list[str]) -> int:
    # `info` diagnoses installations, so it must work without the packages that parse the other commands.
    if arguments == ["info"]:
        from pydet.cli.info import info

        return info()
    from pydet.cli.app import run

    return run(arguments)
