"""`python -m kerf`, and the installed `kerf` command."""

import os
import sys

from kerf._compiler import PROGRAMS


def main() -> None:
    os.execv(PROGRAMS / "kerf", ["kerf", *sys.argv[1:]])


if __name__ == "__main__":
    main()
