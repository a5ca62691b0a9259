"""R-CNN's two fits on fixed features. Each takes its examples a picture at a time, in bounded memory."""

import warnings

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge
from sklearn.svm import LinearSVC
from torch import Tensor, nn

_MEAN_NORM = 20.0
_MOST_VALUES = 100_000_000
_POSITIVE_WEIGHT = 2.0
_BIAS_FEATURE = 10.0  # liblinear penalises the bias like a weight, and a large feature makes that slight.
_NEW_NEGATIVES_A_FIT = 2000
_HARD_FROM_MARGIN = -1.0
_KEPT_FROM_MARGIN = -1.2
_NEVER = -10.0


class _Examples:
    """Rows of values for each class. A class that has its part of the memory takes no more."""

    def __init__(self, class_count: int) -> None:
        self._rows: list[list[Tensor]] = [[] for _ in range(class_count)]
        self._room = [_MOST_VALUES // class_count] * class_count

    def add(self, rows: Tensor, labels: Tensor) -> None:
        for label in labels.unique().tolist():
            if self._room[label] > 0:
                self._rows[label].append(rows[labels == label].float().cpu())
                self._room[label] -= self._rows[label][-1].numel()

    def of(self, label: int) -> np.ndarray | None:
        return torch.cat(self._rows[label]).numpy() if self._rows[label] else None


def _scale_for(features: np.ndarray) -> float:
    return _MEAN_NORM / max(float(np.linalg.norm(features, axis=1).mean()), 1e-6)


class HardNegativeSVMs:
    """One linear SVM a class. All the positives come first.

    Nearly all negatives lie beyond the margin, where they cannot change the solution. So only those that the
    SVM so far gets wrong or nearly wrong are kept, and it is fitted again whenever enough have come.
    """

    def __init__(self, class_count: int, c: float, seed: int) -> None:
        self._c, self._seed = c, seed
        self._positives = _Examples(class_count)
        self._negatives: list[list[np.ndarray]] = [[] for _ in range(class_count)]
        self._new = [0] * class_count
        self._planes: dict[int, tuple[np.ndarray, float]] = {}

    def add_positives(self, features: Tensor, labels: Tensor) -> None:
        self._positives.add(features, labels)

    def add_negatives(self, features: Tensor, is_negative: Tensor) -> None:
        """`is_negative` [P,N] says for which classes each of `features` [P,D] is."""
        rows = features.float().numpy(force=True)
        for label, mask in enumerate(is_negative.T.numpy(force=True)):
            hard = rows[mask & (self._margins(label, rows) > _HARD_FROM_MARGIN)]
            self._negatives[label].append(hard)
            self._new[label] += len(hard)
            if self._new[label] >= _NEW_NEGATIVES_A_FIT:
                self._fit(label)

    def write_to(self, layer: nn.Linear) -> None:
        for label, new in enumerate(self._new):
            if new:
                self._fit(label)
            weights, bias = self._planes.get(label, (np.zeros(layer.in_features), _NEVER))
            layer.weight[label], layer.bias[label] = torch.from_numpy(weights), bias

    def _margins(self, label: int, rows: np.ndarray) -> np.ndarray:
        weights, bias = self._planes.get(label, (np.zeros(rows.shape[1]), 0.0))
        return rows @ weights + bias

    def _fit(self, label: int) -> None:
        positives, negatives = self._positives.of(label), np.concatenate(self._negatives[label])
        if positives is None:
            self._planes[label] = np.zeros(negatives.shape[1]), _NEVER
        else:
            rows, scale = np.concatenate([positives, negatives]), _scale_for(positives)
            svm = LinearSVC(
                loss="hinge",
                dual=True,
                C=self._c,
                class_weight={True: _POSITIVE_WEIGHT},
                intercept_scaling=_BIAS_FEATURE,
                random_state=self._seed,
            )
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ConvergenceWarning)  # A near solution ranks as well.
                svm.fit(rows * scale, np.arange(len(rows)) < len(positives))
            self._planes[label] = svm.coef_[0] * scale, float(svm.intercept_[0])
        margins = self._margins(label, negatives)
        hardest = np.argsort(-margins)[: _MOST_VALUES // len(self._new) // negatives.shape[1]]
        self._negatives[label], self._new[label] = (
            [negatives[hardest[margins[hardest] > _KEPT_FROM_MARGIN]]],
            0,
        )


class RidgeRegressors:
    """For each class and offset t, the w that minimises sum (t - w . features)^2 + penalty |w|^2."""

    def __init__(self, class_count: int, penalty: float) -> None:
        self._penalty = penalty
        self._examples = _Examples(class_count)

    def add(self, features: Tensor, offsets: Tensor, labels: Tensor) -> None:
        self._examples.add(torch.cat([offsets, features], dim=1), labels)

    def write_to(self, layer: nn.Linear) -> None:
        """A class without examples leaves its proposals as they are."""
        for label, (weights, bias) in enumerate(zip(layer.weight.split(4), layer.bias.split(4), strict=True)):
            weights.zero_()
            bias.zero_()
            if (rows := self._examples.of(label)) is not None:
                scale = _scale_for(rows[:, 4:])
                ridge = Ridge(self._penalty).fit(rows[:, 4:] * scale, rows[:, :4])
                weights.copy_(torch.from_numpy(ridge.coef_ * scale))
                bias.copy_(torch.from_numpy(ridge.intercept_))
