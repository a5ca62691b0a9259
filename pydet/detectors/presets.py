"""A detector's settings: a preset, and the user's changes to it."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any, TypeVar, get_args, get_origin, get_type_hints

from pydet.errors import InputError

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Settings = TypeVar("Settings", bound="DataclassInstance")

_NOTHING_FROZEN = {"frozen_stride": 0, "frozen_norm": False}


def choose_settings(
    presets: Mapping[str, Settings], preset: str, pretrained: object, changes: Mapping[str, Any]
) -> Settings:
    """A preset freezes layers only where they are pretrained. Lists, as from JSON, become tuples."""
    if preset not in presets:
        raise InputError(f"preset must be one of {', '.join(presets)}, got {preset!r}")
    known = [field.name for field in fields(presets[preset])]
    if unknown := [name for name in changes if name not in known]:
        raise InputError(f"this detector has no setting {unknown[0]!r}; it has {', '.join(known)}")
    if pretrained is False:
        changes = {**{name: value for name, value in _NOTHING_FROZEN.items() if name in known}, **changes}
    changes = {name: _as_tuples(value) for name, value in changes.items()}
    hints = get_type_hints(type(presets[preset]))
    for name, value in changes.items():
        if not _is_a(value, hints[name]):
            raise InputError(f"{name} must be like {getattr(presets[preset], name)!r}, got {value!r:.60}")
    return replace(presets[preset], **changes)


def require(settings: object, **ranges: tuple[float, float]) -> None:
    """Checks that each named setting lies in its range."""
    for name, (least, most) in ranges.items():
        if not least <= getattr(settings, name) <= most:
            raise InputError(f"{name} must be from {least} to {most}, got {getattr(settings, name)}")


def _is_a(value: Any, hint: Any) -> bool:
    if get_origin(hint) is tuple:
        return isinstance(value, tuple) and all(_is_a(part, get_args(hint)[0]) for part in value)
    return isinstance(value, int | float if hint is float else hint)


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list | tuple) else value
