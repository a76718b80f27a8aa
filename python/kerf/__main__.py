"""`python -m kerf`, and the installed `kerf` command."""

import os
import signal
import sys

from kerf._compiler import PROGRAMS
from kerf._runtime import Error


def main() -> None:
    try:
        from kerf import _native
    except Error as lack:  # The wheel has no compiler.
        sys.exit(f"kerf: error: {lack}")
    for number in (signal.SIGINT, signal.SIGPIPE):  # Python has its own ways with them.
        signal.signal(number, signal.SIG_DFL)
    sys.exit(_native.main(list(map(os.fsencode, sys.argv[1:])), str(PROGRAMS)))


if __name__ == "__main__":
    main()
