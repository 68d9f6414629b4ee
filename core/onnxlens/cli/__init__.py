"""The command line: the only code that prints."""

import atexit
import gc
import os
import sys
from contextlib import suppress


def main() -> None:
    """The `onnxlens` program."""
    # Start-up and shut-down are most of a run. An analysis makes no cyclic garbage worth collecting,
    # does no linear algebra, and leaves nothing that needs tearing down.
    gc.disable()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    codes: list[int] = []
    atexit.register(_skip_teardown, codes)  # registered first, so every other handler runs before it
    from onnxlens.cli.app import run
    from onnxlens.support.files import tidy_termination

    with tidy_termination():
        codes.append(run(sys.argv[1:]))
    sys.exit(codes[0])


def _skip_teardown(codes: list[int]) -> None:
    if codes:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            with suppress(OSError):
                stream.flush()
        os._exit(codes[0])
