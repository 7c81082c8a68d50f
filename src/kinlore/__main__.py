"""The `kinlore` command."""

import gc
import os
import signal
import sys

_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # At Python's 700, collecting takes a tenth of start-up.
# NumPy would start a spinning thread for each core, and pydantic search every installed package.
_QUICK_IMPORTS = {"OPENBLAS_NUM_THREADS": "1", "PYDANTIC_DISABLE_PLUGINS": "__all__"}


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    os.environ.update(_QUICK_IMPORTS | dict(os.environ))
    try:
        from kinlore.cli.app import run  # Inside the try, as Ctrl-C may come during the imports.

        run()
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        gc.freeze()  # Python would otherwise go over every module's objects as it exits.


if __name__ == "__main__":
    main()
