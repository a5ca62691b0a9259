"""One gradient step, in one process or several, and the average of the weights that follows the steps."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from pydet._private_torch import lerp_each_
from pydet.detectors.stages import GradientStage
from pydet.engine import processes
from pydet.errors import InputError
from pydet.nn.cpu_training import FastKernels
from pydet.nn.losses import Mean
from pydet.structures import Targets

STEPS_BETWEEN_READINGS = 50

_WARM_UP = 0.04
_FINAL_RATE = 0.01
_MAX_GRADIENT_NORM = 10.0
_ABSURD_LOSS = 1e6


class DivergedError(InputError):
    """The loss or its gradient is no longer a usable number."""


def rate_factor(progress: float) -> float:
    """A linear warm-up, and half a cosine down."""
    cosine = _FINAL_RATE + (1 - _FINAL_RATE) * (1 + math.cos(math.pi * progress)) / 2
    return min(1.0, 0.1 + progress / _WARM_UP) * cosine


def precision_on(device: torch.device) -> torch.dtype:
    """What the network computes in. The weights stay in float32."""
    if device.type != "cuda":
        return torch.float32
    return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16


class _Loss(nn.Module):
    """DistributedDataParallel follows only what happens in `forward`."""

    def __init__(self, model: nn.Module, stage: GradientStage) -> None:
        super().__init__()
        self.model, self.stage = model, stage

    def forward(self, images: Tensor, targets: Targets) -> dict[str, Mean]:
        return self.stage.loss(images, targets)


class Optimiser:
    """AdamW with clipped gradients, and on a GPU mixed precision."""

    def __init__(self, model: nn.Module, stage: GradientStage, lr: float, device: torch.device) -> None:
        self._device = device
        self._trained = {name: value for name, value in model.named_parameters() if value.requires_grad}
        self._loss: nn.Module = _Loss(model, stage)
        if processes.is_shared():
            self._loss = DistributedDataParallel(self._loss, find_unused_parameters=True)
        self._adam = torch.optim.AdamW(
            _groups(self._trained, stage, lr), fused=device.type in ("cpu", "cuda")
        )

        precision = precision_on(device)
        self._autocast = torch.autocast("cuda", precision) if device.type == "cuda" else nullcontext()
        self._kernels = FastKernels(model) if device.type == "cpu" else nullcontext()
        self._scaler = torch.amp.GradScaler(enabled=precision == torch.float16)
        self._unread: list[Tensor] = []
        self._names: list[str] = []
        self._last_step = 0
        self._losses: Counter[str] = Counter()
        self._steps_in_losses = 0
        self.ema = ModelEMA(model, self._trained)

    def step(self, images: Tensor, targets: Targets, step: int, progress: float) -> None:
        """It only queues work for a GPU. The losses are read, and checked, every `STEPS_BETWEEN_READINGS`."""
        with self._autocast, self._kernels:
            terms: dict[str, Mean] = self._loss(images, targets)
        own = torch.stack([term.total.float() for term in terms.values()])
        counts = torch.stack([term.weight for term in terms.values()])
        totals, counts = processes.summed(torch.stack([own.detach(), counts]))
        counts = counts.clamp(min=1)

        self._adam.zero_grad()
        # DistributedDataParallel averages the processes' gradients, where the joint batch's is their sum.
        self._scaler.scale((own / counts).sum() * processes.count()).backward()
        self._scaler.unscale_(self._adam)
        length = nn.utils.clip_grad_norm_(self._trained.values(), _MAX_GRADIENT_NORM, foreach=True)
        self._unread.append(torch.cat([totals / counts, length.view(1)]))
        self._latest = self._unread[-1][:-1]
        self._names, self._last_step = list(terms), step
        if self._device.type == "cpu" or len(self._unread) == STEPS_BETWEEN_READINGS:
            self._read()

        for group in self._adam.param_groups:
            group["lr"] = group["peak_lr"] * rate_factor(progress)
        self._scaler.step(self._adam)
        self._scaler.update()
        self.ema.update(step)

    def latest_losses(self) -> dict[str, Tensor]:
        """The terms of the last step, which stay on the device."""
        return dict(zip(self._names, self._latest.clone(), strict=True))

    def take_losses(self) -> dict[str, float]:
        """Each term's mean since the last call, over the joint batches of all processes.

        Raises:
            DivergedError: If any of those steps diverged. So call it before saving.
        """
        self._read()
        means = {name: total / self._steps_in_losses for name, total in self._losses.items()}
        self._losses, self._steps_in_losses = Counter(), 0
        return means

    def _read(self) -> None:
        rows, self._unread = torch.stack(self._unread).tolist() if self._unread else [], []
        for step, (*means, length) in enumerate(rows, start=self._last_step + 2 - len(rows)):
            if not (sum(means) < _ABSURD_LOSS and (math.isfinite(length) or self._scaler.is_enabled())):
                raise DivergedError(f"training diverged at step {step}, where the loss is {sum(means):.3g}")
            self._losses.update(dict(zip(self._names, means, strict=True)))
            self._steps_in_losses += 1

    @contextmanager
    def averaged(self) -> Iterator[dict[str, Tensor]]:
        """Gives the model its EMA weights for a while. The result is all that `restore` needs."""
        latest = {name: value.clone() for name, value in self.ema.live.items()}
        state = {f"latest/{name}": value for name, value in latest.items()}
        for name, parameter in self._trained.items():
            state |= {f"{key}/{name}": value for key, value in self._adam.state.get(parameter, {}).items()}
        self.ema.copy_to_model()
        try:
            yield state | {"scale": torch.tensor(self._scaler.get_scale())}
        finally:
            self.ema.set_model(latest)

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """Goes on from `averaged`, given a model that had the EMA weights when this was made."""
        self.ema.set_model({name: state[f"latest/{name}"] for name in self.ema.live})
        for name, parameter in self._trained.items():
            if f"step/{name}" in state:
                # The fused step needs moments that are laid out in memory as their parameter is.
                moments = {
                    key: torch.empty_like(parameter).copy_(state[f"{key}/{name}"])
                    for key in ("exp_avg", "exp_avg_sq")
                }
                self._adam.state[parameter] = moments | {
                    "step": state[f"step/{name}"].to(self._device, copy=True)
                }
        if self._scaler.is_enabled():
            self._scaler = torch.amp.GradScaler(init_scale=float(state["scale"]))


def _groups(
    parameters: Mapping[str, nn.Parameter], stage: GradientStage, lr: float
) -> list[dict[str, object]]:
    """Biases and norms do not decay."""
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, parameter in parameters.items():
        key = lr * stage.rate_of(name), stage.weight_decay * (parameter.ndim > 1)
        groups.setdefault(key, []).append(parameter)
    return [
        {"params": members, "peak_lr": peak, "weight_decay": decay}
        for (peak, decay), members in groups.items()
    ]


_AVERAGED_PART = 1 / 12  # of the steps so far


class ModelEMA:
    """Its decay grows with the step, so that one rule suits short runs and long ones.

    Attributes:
        live: The model's own tensors that change in training, by name.
    """

    def __init__(self, model: nn.Module, trained: Iterable[str]) -> None:
        buffers = {name for name, value in model.named_buffers() if value.is_floating_point()}
        changing = buffers.union(trained)
        self.live = {name: value for name, value in model.state_dict().items() if name in changing}
        self._average = {name: value.clone() for name, value in self.live.items()}

    def update(self, step: int) -> None:
        weight = 1 / (1 + step * _AVERAGED_PART)
        lerp_each_(list(self._average.values()), list(self.live.values()), weight)

    def copy_to_model(self) -> None:
        processes.copy_from_first(self._average.values())  # Batch norm's statistics differ between processes.
        self.set_model(self._average)

    def set_model(self, weights: Mapping[str, Tensor]) -> None:
        for name, value in self.live.items():
            value.copy_(weights[name])
