"""Makes SIGTERM, a closed terminal and a closed pipe do what Ctrl-C does, while a command runs."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import (
    AbstractContextManager,
    ExitStack,
    contextmanager,
    redirect_stderr,
    redirect_stdout,
    suppress,
)
from types import FrameType
from typing import Any, TextIO, TypeVar

Value = TypeVar("Value")

_REQUESTS_TO_END = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]


@contextmanager
def stopping_like_ctrl_c() -> Iterator[None]:
    """Each raises KeyboardInterrupt. A signal that is handled or ignored, as under nohup, is left so."""
    out: Any = sys.stdout and _Output(sys.stdout)
    err: Any = sys.stderr and _Output(sys.stderr)
    fatal = [number for number in _REQUESTS_TO_END if signal.getsignal(number) is signal.SIG_DFL]
    with _handling(fatal, _interrupt), redirect_stdout(out), redirect_stderr(err):
        yield


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Ctrl-C and its like take effect after the block, so that what it writes is whole."""
    arrived: list[int] = []
    interrupting = [
        number
        for number in (signal.SIGINT, *_REQUESTS_TO_END)
        if signal.getsignal(number) in (signal.default_int_handler, _interrupt)
    ]
    with _handling(interrupting, lambda number, _: arrived.append(number)):
        yield
    if arrived:
        signal.raise_signal(arrived[0])


@contextmanager
def closed_uninterrupted(writer: AbstractContextManager[Value]) -> Iterator[Value]:
    """The block may be interrupted, but not the work that `writer` does at its end."""
    with ExitStack() as until_closed, writer as value:
        try:
            yield value
        finally:
            until_closed.enter_context(uninterrupted())


@contextmanager
def _handling(signals: Iterable[int], handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    with ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():  # No other thread gets signals.
            for number in signals:
                undo.callback(signal.signal, number, signal.signal(number, handler))
        yield


def _interrupt(*_: object) -> None:
    """`timeout` sends its signal twice, and the second must not cut short what the first began."""
    if not isinstance(sys.exc_info()[1], KeyboardInterrupt):
        raise KeyboardInterrupt


class _Output:
    """Standard output or error. Once a write has failed, the rest goes nowhere."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        return self._attempt(self._stream.write, text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def _attempt(self, action: Callable[..., Value], *arguments: str) -> Value:
        try:
            return action(*arguments)
        except OSError as error:
            with suppress(OSError), open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self._stream.fileno())
            if isinstance(error, BrokenPipeError):
                raise KeyboardInterrupt from None
            raise
