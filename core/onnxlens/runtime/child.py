"""A process to run things in, so that a crash or a kill becomes an error.

It holds one object, whose methods the parent calls. Requests and answers are pickled, over its stdin and stdout.
"""

from __future__ import annotations

import atexit
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from onnxlens.support.errors import NO_MEMORY, Crash, Hang, OnnxLensError, OutOfMemory, out_of_memory
from onnxlens.support.temporary import naming_full_folder

_LAST_WORDS = 2000
_WATCH_SECONDS = 0.2
_SECONDS_TO_FINISH = 2
_MAX_IDLE = 4
_RUNTIME = "ONNX Runtime"
_idle: list[Child] = []
"""Starting one takes longer than most runs, so those that are done are kept, holding nothing."""


class Child:
    """A running process."""

    def __init__(self, who: str = _RUNTIME) -> None:
        """`who` is what errors call it. Any but the runtime prints to our stderr, and its own children end with it."""
        self._who = who
        self._is_runtime = who == _RUNTIME
        self._parent = os.getpid()
        with naming_full_folder():
            self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-c", f"from {__name__} import serve; serve({self._parent})"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log if self._is_runtime else None,
            start_new_session=not self._is_runtime,
            env={"OPENBLAS_NUM_THREADS": "1", **os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        )

    @classmethod
    def spare(cls) -> Child:
        """One that has been used before, if there is any."""
        with suppress(IndexError):
            while not (child := _idle.pop()).is_alive:
                pass
            return child
        return cls()

    @property
    def is_alive(self) -> bool:
        """False too in a fork of the process that started it."""
        return self._parent == os.getpid() and self._process.poll() is None

    def hold(self, make: Callable[..., object], *arguments: object) -> None:
        """Make the object that it holds, in place of any other."""
        self._ask(make, arguments)

    def call(self, method: str, *arguments: object) -> Any:
        """What a method of the object returns or raises."""
        return self._ask(method, arguments)

    @property
    def log(self) -> str:
        """All that it has printed."""
        self._log.seek(0)
        return self._log.read().decode(errors="replace")

    @contextmanager
    def limited(self, seconds: float, cure: str = "") -> Iterator[None]:
        """Stop the process if the calls inside take longer than this."""
        timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), self._kill)
        deadline = time.monotonic() + seconds
        timer.start()
        try:
            yield
        except Crash:
            if time.monotonic() < deadline:
                raise
            raise Hang(f"{self._who} gave no answer in {seconds:g} s, and was stopped. {cure}".strip()) from None
        finally:
            timer.cancel()

    def release(self) -> None:
        """Drop the object, and with it any file that it has open. The process may be used again."""
        if self.is_alive and len(_idle) < _MAX_IDLE:
            self.hold(object)
            _idle.append(self)
        else:
            self.end()

    def end(self) -> None:
        """Returns once the process has gone."""
        if self._parent == os.getpid() and not self._log.closed:
            with suppress(OSError), self._process, self._log:
                if not self._is_runtime:
                    self._let_finish()
                self._kill()

    def _let_finish(self) -> None:
        """The user's code may have files to close or to remove."""
        with suppress(OSError, subprocess.TimeoutExpired):
            self._process.stdin.close()  # type: ignore[union-attr]
            self._process.wait(_SECONDS_TO_FINISH)

    def _kill(self) -> None:
        if not self._is_runtime:
            _kill_group(self._process.pid)
        self._process.kill()

    def _ask(self, what: object, arguments: tuple[object, ...]) -> Any:
        requests: Any = self._process.stdin
        try:
            pickle.dump((what, arguments), requests, pickle.HIGHEST_PROTOCOL)
            requests.flush()
            failed, answer = pickle.load(self._process.stdout)  # type: ignore[arg-type]
        except (OSError, EOFError, pickle.UnpicklingError):
            raise self._crash() from None
        except BaseException:  # such as Ctrl-C, after which its answer would be taken for the next one's
            self.end()
            raise
        if failed:
            raise answer
        return answer

    def _crash(self) -> Crash:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        log = self.log[-_LAST_WORDS:]
        said = log.strip().rpartition("\n")[2][-120:].rstrip(".")
        self.end()
        code = self._process.returncode
        if code == -9:
            return OutOfMemory(f"{self._who} was killed, most likely for lack of memory.")
        if NO_MEMORY.search(log):
            return out_of_memory(self._who)
        how = f"with {signal.Signals(-code).name}" if -code in set(signal.Signals) else f"with status {code}"
        return Crash(f"{self._who} crashed {how}{f', saying: {said}' if said else ''}.")


@atexit.register
def _end_idle() -> None:
    while _idle:
        _idle.pop().end()


def _kill_group(leader: int) -> None:
    """Nothing happens if the process leads none, or on Windows."""
    with suppress(OSError, AttributeError):
        os.killpg(leader, signal.SIGKILL)


def _end_with(parent: int) -> None:
    """A child that is in a long run would not notice that its pipe has closed."""
    import psutil

    with suppress(psutil.NoSuchProcess):
        watched = psutil.Process(parent)
        while watched.is_running() and watched.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_WATCH_SECONDS)
    _kill_group(os.getpid())
    os._exit(1)


def serve(parent: int) -> None:
    """The child's whole life, which ends when the parent closes the pipe, or dies."""
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides
    answers = os.fdopen(os.dup(1), "wb")
    requests = os.fdopen(os.dup(0), "rb")
    held = None
    os.dup2(2, 1)  # providers and scripts print freely
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    while requests.peek(1):
        answer: tuple[bool, object] = False, None
        try:
            what, arguments = pickle.load(requests)
            if isinstance(what, str):
                answer = False, getattr(held, what)(*arguments)
            else:
                held = None  # before the next one takes its memory
                held = what(*arguments)
        except OnnxLensError as error:
            answer = True, error.with_traceback(None)
        except MemoryError:
            answer = True, out_of_memory("ONNX Runtime")
        pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()
        arguments = ()
