"""Random Network Distillation (Burda et al., 2018), as our default bonus and for any other trainer."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from rnd.bonus.base import Bonus, Transitions
from rnd.networks.layers import SMALLEST_IMAGE, Convolutions, linear
from rnd.normalizers import RewardScaler, Standardizer
from rnd.spec import Spec

if TYPE_CHECKING:
    from gymnasium import Space

LEAKY_SLOPE = 0.2
Shape = Sequence[int]
Observations = Any  # a tensor or an array, [..., *shape], or a mapping of those


class RNDBonus(Bonus):
    """The novelty of an observation: a trained predictor's error against a fixed random network.

    Args:
        observation_shape: of one observation: (D,), (H, W), (C, H, W) or (H, W, C), a mapping from
            names to such shapes, or a Gymnasium space, whose discrete parts become one-hot. Images of at
            least 36 x 36 get the paper's convolutions; everything else is flattened. Give the newest
            frame, not a stack.
        features: the size of the hidden layers, and by default of the target's output. It is 512, or with a
            run's `rnd.Spec` as the shape, its BonusSize.
        discount: of the running return by which `scale` divides.
        scale_memory: the decay, per call of `scale`, of that return's variance. At 1, as in the paper, the
            predictor's first huge errors set the scale for good, and the scaled bonus fades as it learns.
        outputs: the size of the target's output. Far fewer than `features` are much quicker to learn.
        convolutions: with False, images are flattened too.

    Observations are tensors or arrays of any dtype and scale, on any device, with any leading axes.
    Only the predictor's parameters require gradients.
    """

    stateless_rewards = True
    independent_losses = True

    def __init__(
        self,
        observation_shape: "Shape | Mapping[str, Shape] | Space | Spec",
        features: int | None = None,
        discount: float = 0.99,
        scale_memory: float = 1.0,
        outputs: int | None = None,
        convolutions: bool = True,
    ) -> None:
        super().__init__()
        if isinstance(observation_shape, Spec):
            spec, observation_shape = observation_shape, observation_shape.shapes
            features = spec.bonus_size if features is None else features
            outputs = spec.bonus_outputs if outputs is None else outputs
        self._read: Callable[[Observations], Mapping[str, Any]] = _named
        if hasattr(observation_shape, "is_np_flattenable"):  # a space: no other use needs Gymnasium's import
            from rnd.bonus.spaces import SpaceParts

            self._read = parts = SpaceParts(observation_shape)  # type: ignore[arg-type]
            observation_shape = parts.shapes
        features = 512 if features is None else features
        self.shapes = {name: tuple(map(int, shape)) for name, shape in _named(observation_shape).items()}
        if not self.shapes or any(side < 1 for shape in self.shapes.values() for side in shape):
            raise ValueError(f"observation_shape must have positive sizes, not {observation_shape}")
        outputs = features if outputs is None else outputs
        if features < 1 or outputs < 1:
            raise ValueError(f"features and outputs must be positive, not {features}, {outputs}")
        if not (0 <= discount <= 1 and 0 <= scale_memory <= 1):
            raise ValueError(f"discount and scale_memory must be in [0, 1], not {discount}, {scale_memory}")
        shapes = list(self.shapes.values())
        self.standardisers = nn.ModuleList(
            Standardizer(shape) for shape in shapes
        )  # users' files hold this key
        if not convolutions:
            shapes = [(math.prod(shape),) for shape in shapes]
        self.target = _Network(shapes, features, [outputs]).requires_grad_(False)
        self.predictor = _Network(shapes, features, [features, features, outputs])
        self.scaler = RewardScaler(discount, scale_memory)

    def forward(self, observations: Observations) -> Tensor:
        """The raw bonus, [..., *shape] -> [...] float32. It changes nothing and carries no gradient."""
        return self.score(observations)[0]

    def rewards(self, transitions: Transitions) -> Tensor:
        """The error on each next observation."""

        def errors_and_targets(batch: Transitions) -> Tensor:
            errors, targets = self.score(batch.next_observations)
            return torch.cat([errors.unsqueeze(1), targets], dim=1)

        scores = transitions.map(errors_and_targets, threads=True)
        if not any(parameter.requires_grad for parameter in self.target.parameters()):
            transitions.keep(f"targets {id(self)}", scores[..., 1:])  # a frozen target runs once a sample
        return scores[..., 0]

    def losses(self, batch: Transitions) -> dict[str, Tensor]:
        return {"predictor": self.loss(batch.next_observations, batch.recall(f"targets {id(self)}"))}

    def update_statistics(self, observations: Observations) -> None:
        """Add `observations` to the running mean and variance that standardize the networks' input."""
        parts = [part.cpu() if part.is_floating_point() else part for part in self._parts(observations)[0]]
        if any(part.is_floating_point() and not part.isfinite().all() for part in parts):
            raise ValueError(
                "the observations hold NaN or infinity, which would spoil the statistics for good"
            )
        for standardizer, part in zip(self.standardisers, parts, strict=True):
            assert isinstance(standardizer, Standardizer)
            standardizer.update(part)
        super().update_statistics(observations)

    def loss(self, observations: Observations, targets: Tensor | None = None) -> Tensor:
        """The predictor's mean squared error, a scalar to minimize.

        `targets` from `score` save the target's pass; they hold until the next `update_statistics`.
        """
        inputs, _ = self._inputs(observations)
        predictions = self.predictor(inputs)
        targets = self.target(inputs) if targets is None else targets.reshape(predictions.shape)
        return (predictions - targets).square().mean()

    def scale(self, bonuses: Any, update: bool = True) -> Tensor:
        """Divide raw bonuses, [T, N], by the standard deviation of their discounted sum along time.

        Call it once per rollout, in order: each of the N sums carries over to the next call.
        Without `update` it changes nothing, and takes any shape, such as a batch from a replay buffer.
        """
        block = torch.as_tensor(bonuses)
        if not update:
            return self.scaler.divide(block)
        if block.dim() != 2 or block.numel() == 0:
            raise ValueError(f"scale needs a [steps, environments] block, not {list(block.shape)}")
        if not block.isfinite().all():
            raise ValueError("the bonuses hold NaN or infinity, which would spoil the scale for good")
        return self.scaler(block)

    @torch.no_grad()
    def score(self, observations: Observations) -> tuple[Tensor, Tensor]:
        """The raw bonus, [...], and the target's features, [..., outputs], for `loss` to use again."""
        inputs, leading = self._inputs(observations)
        targets = self.target(inputs)
        errors = (self.predictor(inputs) - targets).square().mean(-1)
        return errors.view(leading), targets.view(*leading, targets.shape[-1])

    def _inputs(self, observations: Observations) -> tuple[list[Tensor], tuple[int, ...]]:
        parts, leading = self._parts(observations)
        device = next(self.parameters()).device
        pairs = zip(self.standardisers, parts, strict=True)
        return [standardize(part.to(device)) for standardize, part in pairs], leading

    def _parts(self, observations: Observations) -> tuple[list[Tensor], tuple[int, ...]]:
        """Each part as [B, *shape], and the leading axes that were merged into B."""
        named, parts = self._read(observations), []
        for name, shape in self.shapes.items():
            if name not in named:
                raise ValueError(f"expected the observation parts {list(self.shapes)}, got {list(named)}")
            part = torch.as_tensor(named[name])
            leading = tuple(part.shape[: part.dim() - len(shape)])
            if part.shape != leading + shape:
                raise ValueError(f"expected {name} to end in the shape {shape}, got {tuple(part.shape)}")
            parts.append(part.reshape(-1, *shape))
        return parts, leading


def _named(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {"observations": value}


class _Encoder(nn.Module):
    """One standardized part, [B, *shape] -> [B, features]."""

    def __init__(self, shape: tuple[int, ...], features: int) -> None:
        super().__init__()
        self.channels_last = len(shape) == 3 and shape[2] < shape[0]
        image = (shape[2], *shape[:2]) if self.channels_last else (1, *shape) if len(shape) == 2 else shape
        self.layers: nn.Module
        self.shape: tuple[int, ...]
        if len(image) == 3 and min(image[1:]) >= SMALLEST_IMAGE:
            self.layers = convolutions = Convolutions(image, LEAKY_SLOPE)
            self.shape, self.features = image, convolutions.features
        else:
            self.layers = nn.Sequential(linear(math.prod(shape), features), nn.LeakyReLU(LEAKY_SLOPE))
            self.shape, self.features = (math.prod(shape),), features

    def forward(self, part: Tensor) -> Tensor:
        return self.layers((part.movedim(3, 1) if self.channels_last else part).reshape(-1, *self.shape))


class _Network(nn.Module):
    """The target, or with two extra layers the predictor."""

    def __init__(self, shapes: list[tuple[int, ...]], features: int, head_sizes: list[int]) -> None:
        super().__init__()
        encoders = [_Encoder(shape, features) for shape in shapes]
        self.encoders = nn.ModuleList(encoders)
        self.head = nn.Sequential(linear(sum(encoder.features for encoder in encoders), head_sizes[0]))
        for inputs, outputs in itertools.pairwise(head_sizes):
            self.head.extend([nn.ReLU(), linear(inputs, outputs)])

    def forward(self, parts: list[Tensor]) -> Tensor:
        encoded = [encoder(part) for encoder, part in zip(self.encoders, parts, strict=True)]
        return self.head(encoded[0] if len(encoded) == 1 else torch.cat(encoded, dim=1))
