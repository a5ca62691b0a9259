"""Running a function as soon as a package has been imported."""

import sys
import warnings
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType


def after_import(name: str, action: Callable[[], object]) -> None:
    """Calls `action` now if the package `name` is loaded, or else right after it loads."""
    watcher = _Watcher(name, action)
    if sys.modules.get(name):
        watcher.act()
    else:
        sys.meta_path.insert(0, watcher)


class _Watcher:
    def __init__(self, name: str, action: Callable[[], object]) -> None:
        self.name = name
        self.action = action

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self.name:
            return None
        later_finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later_finders)), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_then_act(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:  # one loader may serve many modules
                    self.act()

            spec.loader.exec_module = execute_then_act  # type: ignore[method-assign]
        return spec

    def act(self) -> None:
        try:
            self.action()
        except Exception as error:  # the import is someone else's, and must not fail on pydet's account
            warnings.warn(f"pydet's operators will not export through {self.name}: {error!r}", stacklevel=1)
