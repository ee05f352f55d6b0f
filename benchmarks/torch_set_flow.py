"""The preset `paper` in plain PyTorch, with the weights of one of our models."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import tfp_setflow as sf

_STACKS = 6


def _mlp(ours: Any, activation: type[nn.Module] = nn.ReLU) -> nn.Sequential:
    layers: list[nn.Module] = []
    for linear in ours.linears:
        kernel = np.concatenate([each.numpy() for each in linear.kernels])
        layer = nn.Linear(*kernel.shape)
        layer.load_state_dict({"weight": torch.tensor(kernel.T), "bias": torch.tensor(linear.bias.numpy())})
        layers += [layer, activation()]
    return nn.Sequential(*layers[:-1])


def _affine(values: Tensor, parameters: Tensor, to_data: bool) -> tuple[Tensor, Tensor]:
    log_scale, shift = parameters.chunk(2, -1)
    log_scale = 2 * torch.tanh(log_scale / 2)
    if to_data:
        return values * log_scale.exp() + shift, log_scale.sum(-1)
    return (values - shift) * (-log_scale).exp(), -log_scale.sum(-1)


class _Coupling(nn.Module):
    def __init__(self, ours: Any) -> None:
        super().__init__()
        self.network = _mlp(ours._network)
        self.offset = ours._offset

    def forward(self, x: Tensor, to_data: bool) -> tuple[Tensor, Tensor]:
        moving, kept = x.roll(-self.offset, -1).split([1, 2], -1)
        moved, log_det = _affine(moving, self.network(kept), to_data)
        return torch.cat([moved, kept], -1).roll(self.offset, -1), log_det


class _Stack(nn.Module):
    def __init__(self, members: list[Any]) -> None:
        super().__init__()
        shared_map, *couplings, _, update = members
        self.given_z = _mlp(shared_map._bijector._network)
        self.couplings: Any = nn.ModuleList(_Coupling(member._bijector) for member in couplings)
        self.log_scale = nn.Parameter(torch.zeros(3))
        self.shift = nn.Parameter(torch.zeros(3))
        self.phi = _mlp(update._network.phi)
        self.rho = _mlp(update._network.rho, nn.SiLU)
        self.is_encoder = update._encoder

    def map_of_z(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Its log-scale and its shift."""
        log_size = math.log(x.shape[1])
        pooled = [3 * self.phi(x).relu().mean(1), torch.full((len(x), 1), 0.25 * log_size - 1)]
        log_scale, shift = self.rho(torch.cat(pooled, -1)).chunk(2, -1)
        start = 0.7 - 0.5 * log_size if self.is_encoder else 0
        return 5 * torch.tanh(log_scale / 5) + start, shift

    def forward(self, z: Tensor, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x, total = _affine(x, self.given_z(z)[:, None], False)
        for coupling in self.couplings:
            x, log_det = coupling(x, False)
            total = total + log_det
        x = (x - self.shift) * (-self.log_scale).exp()
        total = total - self.log_scale.sum()
        log_scale, shift = self.map_of_z(x)
        return z * log_scale.exp() + shift, x, total.sum(1) + log_scale.sum(1)

    def to_data(self, z: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        log_scale, shift = self.map_of_z(x)
        z = (z - shift) * (-log_scale).exp()
        x = x * self.log_scale.exp() + self.shift
        for coupling in reversed(self.couplings):
            x, _ = coupling(x, True)
        return z, _affine(x, self.given_z(z)[:, None], True)[0]


class TorchSetFlow(nn.Module):
    """Of a `SetFlow(3, "paper")` whose statistics have not been taken from data."""

    def __init__(self, ours: sf.SetFlow) -> None:
        super().__init__()
        members = list(ours._padded_flow.members)
        length = len(members) // _STACKS
        starts = range(0, len(members), length)
        self.stacks: Any = nn.ModuleList(_Stack(members[start : start + length]) for start in starts)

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
