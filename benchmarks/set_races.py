"""The paper's model beside the same one in PyTorch, and beside this machine's rate of matrix products."""

import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import torch

import tfp_setflow as sf
from benchmarks.timing import Task, compiled, race
from benchmarks.torch_set_flow import TorchSetFlow
from tfp_setflow.sets.datasets import as_batch

_SETS, _POINTS, _MATRIX = 16, 1000, 2048


def torch_step(loss: Callable[[], torch.Tensor], module: torch.nn.Module) -> Task:
    optimizer = torch.optim.Adam(module.parameters(), 0.0, fused=True)

    def step() -> None:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return step


def paper() -> None:
    keras.utils.set_random_seed(0)
    model, rng = sf.SetFlow(3, "paper"), np.random.default_rng(0)
    z, x = (
        rng.standard_normal((_SETS, model.global_size), np.float32),
        rng.standard_normal((_SETS, _POINTS, 3), np.float32),
    )
    peer, batch, their_z, their_x = (
        TorchSetFlow(model).eval(),
        as_batch(model._padded_flow, x),
        *map(torch.tensor, (z, x)),
    )
    counts = (
        sum(np.prod(each.shape) for each in model.trainable_weights),
        sum(each.numel() for each in peer.parameters()),
    )
    print(f"\nSet Flow on {_SETS} x {_POINTS} x 3. Parameters: ours {counts[0]:,}, PyTorch {counts[1]:,}")
    scores = model._padded_flow.log_weight(batch, tf.constant(z)), peer(their_z, their_x).detach()
    np.testing.assert_allclose(*scores, rtol=1e-4, err_msg="the two are not the same model")

    def peers(function: Any, task: Callable[[Any], Task]) -> dict[str, Task]:
        return {"PyTorch": task(function), "PyTorch, compiled": task(torch.compile(function))}

    def plainly(function: Any) -> Task:
        return torch.no_grad()(functools.partial(function, their_z, their_x))

    ours = {"ours": model, "ours, XLA": sf.SetFlow(3, "paper")}
    for each in ours.values():
        each.compile(keras.optimizers.Adam(0.0), jit_compile=each is not model)
    scoring: dict[str, Task] = {name: functools.partial(each.log_prob, x) for name, each in ours.items()}
    race("log_prob", scoring | peers(peer, plainly))
    sampling: dict[str, Task] = {name: functools.partial(each.sample, _SETS, _POINTS) for name, each in ours.items()}
    race("sampling", sampling | peers(peer.to_data, plainly))

    steps = {name: compiled(each.train_step, False, batch) for name, each in ours.items()}
    steps |= peers(peer.train(), lambda function: torch_step(lambda: -function(their_z, their_x).mean(), peer))
    seconds = race("training step", steps)

    square = rng.standard_normal((_MATRIX, _MATRIX), np.float32)
    products = {"ours": compiled(tf.matmul, False, *2 * [tf.constant(square)])}
    products["PyTorch"] = functools.partial(torch.matmul, *2 * [torch.tensor(square)])
    rate = 2 * _MATRIX**3 / min(race(f"a product of two {_MATRIX} x {_MATRIX} matrices", products).values())
    on_entities = sum(
        each.numel()
        for name, each in peer.named_parameters()
        if ("phi" in name or "network" in name) and each.ndim == 2
    )
    work = 6 * on_entities * _SETS * _POINTS  # two operations a weight forward, and four backward
    share = work / min(seconds["ours"], seconds["ours, XLA"]) / rate
    print(f"A step is {work / 1e9:.1f} GFLOP of products. Ours reaches {share:.0%} of {rate / 1e9:.0f} GFLOP/s.")
