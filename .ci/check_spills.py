"""Fails if a float32 CUDA kernel spills registers, given a build log made with `-Xptxas=-v`."""

import argparse
import re
import subprocess
import sys
from pathlib import Path

REPORT = re.compile(
    r"Compiling entry function '(?P<name>\w+)' for '(?P<architecture>\w+)'"
    r".*?(?P<stores>\d+) bytes spill stores, (?P<loads>\d+) bytes spill loads"
    r".*?Used (?P<registers>\d+) registers",
    re.DOTALL,
)
OTHER_DTYPES = re.compile(r"\b(double|Half|BFloat16)\b")


def demangled_without_parameters(names: list[str]) -> list[str]:
    answer = subprocess.run(
        ["c++filt", "--no-params"], input="\n".join(names), capture_output=True, text=True, check=True
    )
    return answer.stdout.splitlines()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path)
    parser.add_argument("architectures", nargs="+", help="those that must appear in the log, such as sm_80")
    arguments = parser.parse_args()

    reports = list(REPORT.finditer(arguments.log.read_text(encoding="utf-8")))
    names = demangled_without_parameters([report["name"] for report in reports])
    float32 = [pair for pair in zip(names, reports, strict=True) if not OTHER_DTYPES.search(pair[0])]

    for architecture in arguments.architectures:
        registers = [
            int(report["registers"]) for _, report in float32 if report["architecture"] == architecture
        ]
        if not registers:
            sys.exit(f"{arguments.log} reports on no float32 kernel for {architecture}")
        print(f"{architecture}: {len(registers)} float32 kernels, using at most {max(registers)} registers")

    spills = [
        f"{report['architecture']}: {name} spills registers ({report['stores']} bytes stored)"
        for name, report in float32
        if int(report["stores"]) or int(report["loads"])
    ]
    if spills:
        sys.exit("\n".join(spills))
    print("None of them spills.")


if __name__ == "__main__":
    main()
