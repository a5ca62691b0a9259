"""The syntax of a darknet .cfg: `[sections]` of `key=value` lines."""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeVar

from pydet.errors import InputError
from pydet.text import read_lines

Number = TypeVar("Number", int, float)

_LARGEST_NUMBER = 1_000_000


class Option(NamedTuple):
    key: str
    value: str
    line: int


@dataclass
class Section:
    """One `[kind]` and its options. It notes which were read, so that none is ignored unawares."""

    path: Path
    line: int
    kind: str
    options: list[Option] = field(default_factory=list)
    _read: set[str] = field(default_factory=set)

    def error(self, cause: str, key: str | None = None) -> InputError:
        """An error at the line of `key`, or at the section's heading if it has no such option."""
        line = next((option.line for option in self.options if option.key == key), self.line)
        return InputError(f"{self.path}:{line}: [{self.kind}] {cause}")

    def text(self, key: str, default: str | None = None) -> str:
        """The value of an option, which is required if there is no default."""
        self._read.add(key)
        given = [option for option in self.options if option.key == key]
        for repeat in given[1:]:
            if repeat.value != given[0].value:
                raise self.error(f"{key}={given[0].value}, but line {repeat.line} says {repeat.value}", key)
        if given:
            return given[0].value
        if default is None:
            raise self.error(f"needs {key}=")
        return default

    def numbers(self, key: str, convert: Callable[[str], Number], default: str | None = None) -> list[Number]:
        text = self.text(key, default)
        try:
            values = [convert(item) for item in text.removesuffix(",").split(",")]
        except ValueError:
            expected = "a whole number" if convert is int else "a number"
            raise self.error(f"{key}={text}: expected {expected}", key) from None
        if not all(abs(value) <= _LARGEST_NUMBER for value in values):
            raise self.error(f"{key}={text}: expected a number no larger than {_LARGEST_NUMBER:,}", key)
        return values

    def number(
        self,
        key: str,
        convert: Callable[[str], Number],
        default: Number | None = None,
        *,
        low: float = 1,
        high: float = math.inf,
    ) -> Number:
        values = self.numbers(key, convert, None if default is None else str(default))
        if len(values) != 1 or not low <= values[0] <= high:
            bounds = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
            raise self.error(f"{key}={self.text(key, '')}: expected one number {bounds}", key)
        return values[0]

    def flag(self, key: str) -> bool:
        return self.number(key, int, 0, low=0) != 0

    def put(self, key: str, value: int) -> None:
        self.options = [option for option in self.options if option.key != key]
        self.options.append(Option(key, str(value), self.line))

    def refuse_unless(self, **supported: float) -> None:
        """For options that are implemented at one value only, which is also their default."""
        for key, value in supported.items():
            if self.numbers(key, float, str(value)) != [value]:
                raise self.error(f"{key}={self.text(key)} is not supported", key)

    def refuse_unread(self, harmless: Collection[str]) -> None:
        for key, value, _ in self.options:
            if key not in self._read and key not in harmless:
                raise self.error(f"{key}={value} is not supported", key)


def read_cfg(path: Path) -> list[Section]:
    # Only comments hold anything but ASCII, so their encoding does not matter.
    return parse_cfg(read_lines(path, errors="replace"), path)


def cfg_lines(sections: Iterable[Section]) -> list[str]:
    lines = []
    for section in sections:
        lines += [f"[{section.kind}]", *(f"{key}={value}" for key, value, _ in section.options)]
    return lines


def parse_cfg(lines: Iterable[str], path: Path) -> list[Section]:
    """`path` names the source in errors."""
    sections: list[Section] = []
    for number, written in enumerate(lines, start=1):
        line = written.partition("#")[0].partition(";")[0].strip()
        if not line:
            continue
        key, equals, value = line.partition("=")
        if line.startswith("[") and line.endswith("]"):
            sections.append(Section(path, number, line[1:-1].strip().lower()))
        elif equals and sections:
            sections[-1].options.append(Option(key.strip(), value.strip(), number))
        else:
            expected = "[section] or key=value" if sections else "[net], as UTF-8 text"
            raise InputError(f"{path}:{number}: expected {expected}, found {line[:40]!r}")
    return sections
