"""The `kinlore` command."""

import signal
import sys


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        from kinlore.cli.app import run  # Inside the try, as Ctrl-C may come during the imports.

        run()
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
