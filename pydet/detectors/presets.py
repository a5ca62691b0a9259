"""A detector's settings: a preset, and the user's changes to it."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any, TypeVar

from pydet.errors import InputError

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Settings = TypeVar("Settings", bound="DataclassInstance")


def choose_settings(presets: Mapping[str, Settings], preset: str, changes: Mapping[str, Any]) -> Settings:
    """Lists become tuples, so that settings are the same after their way through JSON."""
    if preset not in presets:
        raise InputError(f"preset must be one of {', '.join(presets)}, got {preset!r}")
    known = [field.name for field in fields(presets[preset])]
    if unknown := [name for name in changes if name not in known]:
        raise InputError(f"this detector has no setting {unknown[0]!r}; it has {', '.join(known)}")
    return replace(presets[preset], **{name: _frozen(value) for name, value in changes.items()})


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value
