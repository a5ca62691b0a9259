"""Build the CUDA kernels for the CPU, and run chosen tests on them.

Example: python -m tests.cuda_emulator race tests/ops -k nms
"""

import argparse
import sys

from .checkers import CHECKERS
from .runner import run_pytest

parser = argparse.ArgumentParser(prog="python -m tests.cuda_emulator", description=__doc__)
parser.add_argument("checker", choices=CHECKERS)
parser.add_argument("pytest_arguments", nargs=argparse.REMAINDER, help="default: tests/ops")
options = parser.parse_args()

outcome = run_pytest(CHECKERS[options.checker], options.pytest_arguments or ["tests/ops"], capture=False)
print("Kernels that did not run:", ", ".join(outcome.idle_kernels) or "none")
sys.exit(outcome.status)
