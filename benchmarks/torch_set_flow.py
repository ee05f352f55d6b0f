"""The preset `paper` in plain PyTorch, with the weights of one of our models."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import tfp_setflow as sf


def _mlp(ours: Any, activation: type[nn.Module] = nn.ReLU) -> nn.Sequential:
    layers: list[nn.Module] = []
    for linear in ours.linears:
        kernel = np.concatenate([each.numpy() for each in linear.kernels])
        layer = nn.Linear(*kernel.shape)
        layer.load_state_dict({"weight": torch.tensor(kernel.T), "bias": torch.tensor(linear.bias.numpy())})
        layers += [layer, activation()]
    return nn.Sequential(*layers[:-1])


def _affine(values: Tensor, parameters: Tensor, to_data: bool, limit: float = 2.0) -> tuple[Tensor, Tensor]:
    log_scale, shift = parameters.chunk(2, -1)
    log_scale = limit * torch.tanh(log_scale / limit)
    if to_data:
        return values * log_scale.exp() + shift, log_scale.sum(-1)
    return (values - shift) * (-log_scale).exp(), -log_scale.sum(-1)


class _Coupling(nn.Module):
    """With the batch normalisation that follows it."""

    def __init__(self, ours: Any) -> None:
        super().__init__()
        self.network, self.offset = _mlp(ours._network), ours._offset
        self.log_scale, self.shift = nn.Parameter(torch.zeros(3)), nn.Parameter(torch.zeros(3))
        self.mean, self.variance = nn.Buffer(torch.zeros(3)), nn.Buffer(torch.ones(3))

    def couple(self, x: Tensor, to_data: bool) -> tuple[Tensor, Tensor]:
        moving, kept = x.roll(-self.offset, -1).split([1, 2], -1)
        moved, log_det = _affine(moving, self.network(kept), to_data)
        return torch.cat([moved, kept], -1).roll(self.offset, -1), log_det

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x, log_det = self.couple(x, False)
        mean: Tensor = self.mean
        variance: Tensor = self.variance
        if self.training:
            mean, variance = x.mean((0, 1)), x.var((0, 1), correction=0) + 1e-5
            self.mean.lerp_(mean.detach(), 0.05)
            self.variance.lerp_(variance.detach(), 0.05)
        x = ((x - mean) * variance.rsqrt() - self.shift) * (-self.log_scale).exp()
        return x, log_det - self.log_scale.sum() - 0.5 * variance.log().sum()

    def to_data(self, x: Tensor) -> Tensor:
        return self.couple((x * self.log_scale.exp() + self.shift) * self.variance.sqrt() + self.mean, True)[0]


class _Stack(nn.Module):
    def __init__(self, members: list[Any]) -> None:
        super().__init__()
        self.given_z, deep_set = _mlp(members[0]._bijector._network), members[-1]._network
        self.couplings: Any = nn.ModuleList(_Coupling(member._bijector) for member in members[1:-1:2])
        self.phi, self.rho = _mlp(deep_set.phi), _mlp(deep_set.rho, nn.SiLU)

    def pooled(self, x: Tensor) -> Tensor:
        log_size = torch.full((len(x), 1), 0.25 * math.log(x.shape[1]) - 1)
        return self.rho(torch.cat([3 * self.phi(x).relu().mean(1), log_size], -1))

    def forward(self, z: Tensor, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x, total = _affine(x, self.given_z(z)[:, None], False)
        for coupling in self.couplings:
            x, log_det = coupling(x)
            total = total + log_det
        z, log_det = _affine(z, self.pooled(x), True, 5.0)
        return z, x, total.sum(1) + log_det

    def to_data(self, z: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        z, _ = _affine(z, self.pooled(x), False, 5.0)
        for coupling in reversed(self.couplings):
            x = coupling.to_data(x)
        return z, _affine(x, self.given_z(z)[:, None], True)[0]


class TorchSetFlow(nn.Module):
    """Of a `SetFlow(3, "paper")` whose statistics have not been taken from data."""

    def __init__(self, ours: sf.SetFlow) -> None:
        super().__init__()
        members = list(ours._padded_flow.members)
        self.stacks: Any = nn.ModuleList(_Stack(members[start : start + 8]) for start in range(0, len(members), 8))

    def forward(self, z: Tensor, x: Tensor) -> Tensor:
        """log p(z, X) - log N(z)."""
        total = 0.5 * z.square().sum(1) - 0.5 * x[0].numel() * math.log(2 * math.pi)
        for stack in self.stacks:
            z, x, log_det = stack(z, x)
            total = total + log_det
        return total - 0.5 * (z.square().sum(1) + x.square().sum((1, 2)))

    def to_data(self, z: Tensor, x: Tensor) -> Tensor:
        for stack in reversed(self.stacks):
            z, x = stack.to_data(z, x)
        return x
