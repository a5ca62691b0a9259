"""The two ways to build the emulator. Each finds faults that the other cannot."""

from __future__ import annotations

import os
import subprocess
from dataclasses import dataclass, field

ADDRESS_AND_UNDEFINED = (
    # A float that overflows an integer saturates on a GPU but not here, so that is a fault too.
    "-fsanitize=address,undefined,float-cast-overflow",
    # These would double the time to compile, and find little that the others miss.
    "-fno-sanitize=null,object-size,pointer-overflow,vptr",
    "-fno-sanitize-address-use-after-scope",
    "-fno-sanitize-recover=all",
)

ASAN_OPTIONS = (
    "abort_on_error=1",  # Python's fault handler then names the test.
    "allocator_may_return_null=1",
    "detect_leaks=0",
    "detect_stack_use_after_return=0",  # It cannot follow the threads from stack to stack.
    "malloc_context_size=0",
    f"max_malloc_fill_size={64 << 20}",  # torch.empty gives garbage, as on a GPU.
    "quarantine_size_mb=16",
    "redzone=128",
)


@dataclass(frozen=True)
class Checker:
    name: str
    kernel_flags: tuple[str, ...]
    host_flags: tuple[str, ...] = ()
    preloads: tuple[str, ...] = ()
    variables: dict[str, str] = field(default_factory=dict)

    def environment(self) -> dict[str, str]:
        """The environment of a process that loads a library built for this checker."""
        preloads = [
            subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
            for name in self.preloads
        ]
        return {**os.environ, **self.variables, "LD_PRELOAD": " ".join(preloads), "OMP_NUM_THREADS": "1"}


MEMORY = Checker(
    "memory",
    kernel_flags=ADDRESS_AND_UNDEFINED,
    host_flags=ADDRESS_AND_UNDEFINED,
    # Python does not link libstdc++, and AddressSanitizer must find it at start-up to intercept a throw.
    preloads=("libasan.so", "libstdc++.so"),
    variables={
        "ASAN_OPTIONS": ":".join(ASAN_OPTIONS),
        "UBSAN_OPTIONS": "abort_on_error=1:print_stacktrace=1",
    },
)

RACE = Checker("race", kernel_flags=("-fsanitize=thread", "--param=tsan-instrument-func-entry-exit=0"))

CHECKERS = {checker.name: checker for checker in (MEMORY, RACE)}
