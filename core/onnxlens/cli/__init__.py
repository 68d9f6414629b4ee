"""The command line: the only code that prints."""

import gc
import os
import sys


def main() -> None:
    # Start-up and shut-down are most of a run. An analysis makes no cyclic garbage worth collecting,
    # does no linear algebra, and leaves nothing that needs tearing down.
    gc.disable()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from onnxlens.cli.app import run

    code = run(sys.argv[1:])
    gc.freeze()
    sys.exit(code)
