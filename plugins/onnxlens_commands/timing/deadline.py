"""Keeping to the time that the user allows."""

from __future__ import annotations

import math
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

from onnxlens.support.errors import UsageError
from onnxlens.support.progress import Progress

_GRACE = 0.5  # seconds in which work may stop by itself, which costs no process
_LONGEST_ALARM = 1e8
_TO_START_AND_REPORT = 1  # seconds
_SAVED_BYTES_A_SECOND = 2e8
_MOST_FOR_SAVING = 0.2  # of the time


class OutOfTime(BaseException):
    """Ends whatever is being tried. Like Ctrl-C, it is no error for a plugin to catch."""


class Deadline:
    """A `Progress` that also stops the work, as every long step reports its progress between two runs."""

    def __init__(self, seconds: float | None, progress: Progress) -> None:
        """None is no limit."""
        if seconds is not None and not 0 < seconds < math.inf:
            raise UsageError("The seconds must be a number above zero.")
        self.seconds = seconds or math.inf
        self.has_cut_short = False
        """Whether any work was stopped."""
        self.doing = ""
        self._start = perf_counter()
        self._progress = progress
        self._end = math.inf

    @classmethod
    def of(cls, progress: Progress) -> Deadline:
        """Itself if it is one, and otherwise one without a limit."""
        return progress if isinstance(progress, Deadline) else cls(None, progress)

    @property
    def spent(self) -> float:
        """In seconds."""
        return perf_counter() - self._start

    @property
    def left(self) -> float:
        """The seconds until the present block is stopped."""
        return min(self._end, self.seconds) - self.spent

    def __call__(self, what: str, done: int, total: int) -> None:
        if self.seconds < math.inf:
            done, total = int(self.spent), math.ceil(self.seconds)
        self._progress(f"{self.doing}: {what}" if self.doing else what, done, total)
        if self.spent > self._end:
            raise OutOfTime

    def time_to_save(self, model_bytes: int) -> float:
        """What to keep back for the end."""
        return min(_TO_START_AND_REPORT + model_bytes / _SAVED_BYTES_A_SECOND, _MOST_FOR_SAVING * self.seconds)

    @contextmanager
    def keeping(self, seconds: float) -> Iterator[None]:
        """The block is left this long before the one around it would be."""
        outer, doing = self._end, self.doing
        try:
            try:
                self._end_at(min(outer, self.seconds) - seconds)
                yield
            finally:
                self._end_at(outer)
                self.doing = doing
        except OutOfTime:
            self.has_cut_short = True
            if self.spent > outer:
                raise

    def _end_at(self, end: float) -> None:
        """An alarm stops what reports no progress, such as one slow run. Only the main thread on POSIX has one."""
        self._end = end
        is_possible = hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread()
        if self.seconds == math.inf or not is_possible:
            return
        if signal.getsignal(signal.SIGALRM) not in (signal.SIG_DFL, _ring):  # the program has its own use for it
            return
        if end == math.inf:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
        else:
            signal.signal(signal.SIGALRM, _ring)
            signal.setitimer(signal.ITIMER_REAL, min(max(end - self.spent, 0) + _GRACE, _LONGEST_ALARM))


def _ring(*_: object) -> None:
    raise OutOfTime
