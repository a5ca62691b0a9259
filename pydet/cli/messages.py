"""Lines for the terminal. They are printed as plain text, so a name can never act as markup."""

import sys

from pydet.errors import printable

USER_ERROR = 2
INTERRUPTED = 130


def complain(error: Exception) -> None:
    message = str(error) or "there is not enough memory"
    if isinstance(error, OSError) and error.filename:
        message = f"{error.filename}: {error.strerror}"
    print(f"pydet: {printable(message)}", file=sys.stderr)


def show_warning(message: Warning | str, *_origin: object, **_options: object) -> None:
    """In place of `warnings.showwarning`, whose source lines mean nothing to a user."""
    print(f"pydet: warning: {printable(str(message))}", file=sys.stderr)
