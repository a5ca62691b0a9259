"""Detectors whose input `train` fits to the objects. It never changes their layers."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydet.detectors.base import Detector


class SelfSizing(Detector):
    """A new model of this kind leaves its input size, crops and tiles to its first training.

    Attributes:
        open_settings: The names that `train` may choose. A setting that the user gave is never among them.
        relative_cost: About how much longer than the small YOLO it takes to train on a pixel.
    """

    open_settings: frozenset[str] = frozenset()
    relative_cost = 1.0

    def leave_open(self, preset: str, given: Collection[str]) -> None:
        """The constructor's last step. Only a model that can train on crops may get a larger input."""
        may_grow = preset == "default" and "backbone" not in given and hasattr(self.settings, "crop")
        self.adopt({})
        self.open_settings = frozenset(["tile", "picture_size", *(["size", "crop"] * may_grow)]) - {*given}

    def close_input(self) -> None:
        """For a model that has had its first training."""
        self.open_settings = frozenset(["picture_size", "crop"])
        self.adopt({})

    def adopt(self, chosen: Mapping[str, int]) -> None:
        """Takes on what `train` has chosen. Later trainings only stop crops that would cut their objects."""
        settings: Any = replace(self.settings, **chosen)
        self.settings, self.input_format = settings, settings.input_format()
        self.tile, self.picture_size = settings.tile, settings.picture_size
        self.open_settings &= {"picture_size", *(["crop"] if getattr(settings, "crop", 0) else [])}

    @classmethod
    def from_config(cls, classes: Sequence[str], config: Mapping[str, Any]) -> Detector:
        model = super().from_config(classes, config)
        assert isinstance(model, SelfSizing)
        model.close_input()
        return model

    def with_classes(self, classes: Sequence[str]) -> Detector:
        model = super().with_classes(classes)
        assert isinstance(model, SelfSizing)
        model.open_settings = self.open_settings
        return model

    def with_settings(self, changes: Mapping[str, Any]) -> Detector:
        model = super().with_settings(changes)
        assert isinstance(model, SelfSizing)
        model.open_settings = self.open_settings - changes.keys()
        return model
