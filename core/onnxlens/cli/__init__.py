"""The command line: the only code that prints."""

import atexit
import gc
import os
import sys
from contextlib import suppress


def main() -> None:
    # Start-up and shut-down are most of a run. An analysis makes no cyclic garbage worth collecting,
    # does no linear algebra, and leaves nothing that needs tearing down.
    """The `onnxlens` program."""
    gc.disable()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    codes: list[int] = []
    atexit.register(_skip_teardown, codes)  # registered first, so every other handler runs before it
    from onnxlens.cli.app import run

    codes.append(run(sys.argv[1:]))
    sys.exit(codes[0])


def _skip_teardown(codes: list[int]) -> None:
    if codes:
        with suppress(OSError):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(codes[0])
