"""A model that can also be trained, saved and exported."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from torch import Tensor

from pydet._private_torch import assert_on_device
from pydet.data.dataset import Dataset
from pydet.detectors.class_layers import ClassRows
from pydet.detectors.stages import Stage
from pydet.errors import InputError
from pydet.inference.optimized import Optimized
from pydet.inference.predictor import Predictor, check_classes
from pydet.nn.losses import Mean
from pydet.nn.modes import without_weights
from pydet.structures import Sample, Targets
from pydet.structures.classes import find_classes
from pydet.structures.targets import can_look_at

if TYPE_CHECKING:
    from _typeshed import DataclassInstance


class Detector(Predictor):
    """A subclass implements `candidates` or else `detect`, and to be trained, `loss_terms` and `stages`.

    It is built as `Subclass(classes, preset="default", *, pretrained=True, **changes)`, and keeps the
    preset with the changes as `settings`, a frozen dataclass of values that JSON can hold.
    """

    settings: "DataclassInstance"

    def optimize(self, *, cache: bool = False) -> Predictor:
        return Optimized(self, cache)

    def export_facts(self) -> dict[str, Any]:
        """What an exported file needs besides the graph. It raises if the detector cannot be exported."""
        return {}

    # Training

    def loss(
        self, images: Tensor, targets: Targets | Sequence[Sample | Mapping[str, Any]]
    ) -> dict[str, Tensor]:
        """The named terms of the loss, whose sum is to be minimised.

        Args:
            images: [B,C,H,W] in 0 to 1.
            targets: For each image a Sample, or a dict with "boxes" and "labels", in pixels of `images`.
        """
        if len(targets) != len(images):
            raise InputError(f"there are {len(images)} images, but targets for {len(targets)}")
        if not isinstance(targets, Targets):
            targets = Targets.of(targets)
            highest, rule = targets.labels.max(), f"labels must be from 0 to {len(self.classes) - 1}"
            if not can_look_at(highest):
                assert_on_device(highest < len(self.classes), rule)
            elif highest >= len(self.classes):
                raise InputError(f"{rule}, got {int(highest)}")
        terms = self.loss_terms(images, targets.to(images.device))
        return {name: term.value() for name, term in terms.items()}

    def loss_terms(self, images: Tensor, targets: Targets) -> dict[str, Mean]:
        """The terms of `loss`, each as a total and its divisor, so that processes can share a batch."""
        raise NotImplementedError(f"{type(self).__name__} has no loss")

    def adapt_to(self, data: Dataset) -> None:
        """Takes from the training data what the constructor was not told. `train` calls it first."""

    def stages(self) -> list[Stage]:
        """The parts of its training, which `train` runs in this order."""
        raise NotImplementedError(f"{type(self).__name__} does not say how it is trained")

    def fitness(self, figures: Mapping[str, float]) -> float:
        """What training maximises when it picks the best weights: a share from 0 to 1, or minus an error."""
        return figures["ap"]

    # Building

    def config(self) -> dict[str, Any]:
        """All that `from_config` needs, as values that JSON can hold."""
        return asdict(self.settings)

    @classmethod
    def from_config(cls, classes: Sequence[str], config: Mapping[str, Any]) -> "Detector":
        """The same network with untrained weights. Nothing is downloaded."""
        arguments = {**config, "pretrained": False}
        return cls(classes, **arguments)

    @classmethod
    def from_weights(
        cls, classes: Sequence[str], config: Mapping[str, Any], weights: Mapping[str, Tensor]
    ) -> "Detector":
        """For what a file holds. Nothing is allocated until the weights have confirmed the config's sizes."""
        with without_weights():
            expected = cls.from_config(classes, config).state_dict()
        for name in sorted(weights.keys() | expected.keys()):
            if name not in weights or name not in expected or weights[name].shape != expected[name].shape:
                raise InputError(f"its tensor {name} does not match its settings")
            if not weights[name].isfinite().all():
                raise InputError(f"its tensor {name} has values that are not finite")
        model = cls.from_config(classes, config)
        model.load_state_dict(weights)
        return model

    def class_layers(self) -> dict[str, ClassRows]:
        """The layers whose outputs depend on the classes, by their names in the model."""
        return {}

    def config_for(self, classes: Sequence[str]) -> dict[str, Any]:
        """`config` for a model with other classes."""
        return self.config()

    def with_classes(self, classes: Sequence[str]) -> "Detector":
        """A copy for other classes, which are matched by name. It forgets only the classes that go."""
        check_classes(classes)
        if tuple(classes) == self.classes:
            return deepcopy(self)
        state, sources = self.state_dict(), find_classes(self.classes, classes)
        for layer, rows in self.class_layers().items():
            for name, values in self.get_submodule(layer).state_dict(prefix=f"{layer}.").items():
                if values.ndim > 0:
                    state[name] = rows.rearranged(name, values, len(self.classes), sources)
        return self._rebuilt(classes, self.config_for(classes), state)

    def with_settings(self, changes: Mapping[str, Any]) -> "Detector":
        """The same weights under other settings, such as another size."""
        if not changes:
            return self
        if unknown := changes.keys() - self.config().keys():
            raise InputError(f"this model has no setting {min(unknown)!r}; it has {', '.join(self.config())}")
        try:
            return self._rebuilt(self.classes, self.config() | dict(changes), self.state_dict())
        except RuntimeError as error:
            raise InputError(f"the model's weights do not fit a change of {', '.join(changes)}") from error

    def _rebuilt(
        self, classes: Sequence[str], config: Mapping[str, Any], state: Mapping[str, Tensor]
    ) -> "Detector":
        model = self.from_config(classes, config)
        model.load_state_dict(state)
        model.trained_on, model.trained_on_looks = self.trained_on, self.trained_on_looks
        return model.to(self.device).train(self.training)


def as_detector(model: Predictor, action: str) -> Detector:
    """Refuses an optimized or ONNX model."""
    if not isinstance(model, Detector):
        raise InputError(f"this {model.kind} model only predicts, so it cannot be {action}")
    return model
