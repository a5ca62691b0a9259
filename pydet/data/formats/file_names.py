"""Makes any text into a file name that is valid on every system, and unlike the names before it."""

import re
import unicodedata
from collections import Counter

_MOST_BYTES = 200  # Of 255, which leaves room for a number and an extension.
_UNSAFE = re.compile(r'[<>:"/\\|?*]|^[. ]|[. ]$')
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)


def safe_name(text: str) -> str:
    """Never a path, and never hidden. Text that is a good name already stays as it is."""
    name = "".join(letter if letter.isprintable() else "_" for letter in text)
    name = _UNSAFE.sub("_", name.encode()[:_MOST_BYTES].decode(errors="ignore"))
    return f"_{name}" if not name or _WINDOWS_DEVICE.match(name) else name


class UniqueNames:
    """Gives dog, then dog-2 and so on. Dog and dog count as one name, as they do on Windows and macOS."""

    def __init__(self) -> None:
        self._uses = Counter[str]()

    def __contains__(self, name: str) -> bool:
        return _key(name) in self._uses

    def take(self, text: str) -> str:
        name = wanted = safe_name(text)
        while name in self:
            self._uses[_key(wanted)] += 1
            name = f"{wanted}-{self._uses[_key(wanted)]}"
        self._uses[_key(name)] = 1
        return name


def _key(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()
