"""`python -m pydet` is the `pydet` command."""

import sys

from pydet.cli import main

if __name__ == "__main__":
    sys.exit(main())
