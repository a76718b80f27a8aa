"""`python -m kerf`, and the installed `kerf` command."""

import os
import signal
import sys

from kerf import _native
from kerf._compiler import PROGRAMS


def main() -> None:
    for number in (signal.SIGINT, signal.SIGPIPE):  # Python has its own ways with them.
        signal.signal(number, signal.SIG_DFL)
    sys.exit(_native.main(list(map(os.fsencode, sys.argv[1:])), str(PROGRAMS)))


if __name__ == "__main__":
    main()
