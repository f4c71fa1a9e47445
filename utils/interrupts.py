"""Defers SIGINT and SIGTERM, so that they cannot interrupt an optimizer step or a save."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Self

from dragoman.utils.logging import is_main_process

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Interrupted(BaseException):
    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


@contextmanager
def handle_stop_signals(handler: Callable[[int, Any], object] | None = None) -> Iterator[None]:
    """Install `handler`, if given, and restore the previous handlers afterwards.

    Python delivers signals to the main thread only, and cannot restore a handler that C code installed.
    """
    with ExitStack() as cleanup:
        for number in STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ():
            if (previous_handler := signal.getsignal(number)) is not None:
                cleanup.callback(signal.signal, number, previous_handler)
                signal.signal(number, handler or previous_handler)
        yield


class Interrupts:
    """Inside the block a stop signal is only recorded in `received`, except within `allow_interrupt()`."""

    def __init__(self) -> None:
        self.received = 0
        self._is_interruptible = False
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        self._cleanup.enter_context(handle_stop_signals(self._record_signal))
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()
        if self.received and not is_main_process():
            # A rank gets one Ctrl-C twice, from the terminal and from its launcher, and must not exit before rank 0.
            for number in STOP_SIGNALS:
                signal.signal(number, signal.SIG_IGN)

    @contextmanager
    def allow_interrupt(self) -> Iterator[None]:
        """For work whose partial result can be discarded: the first signal raises `Interrupted` immediately."""
        self._is_interruptible = True
        try:
            if self.received:
                raise Interrupted(self.received)
            yield
        finally:
            self._is_interruptible = False

    def _record_signal(self, number: int, frame: object) -> None:
        self.received = number
        if self._is_interruptible:
            self._is_interruptible = False
            raise Interrupted(number)
