"""The labelled point clouds that readers and generators return."""

import dataclasses
from collections.abc import Sequence
from typing import Literal

import numpy as np

Source = Literal["prepared", "off", "hdf5", "procedural"]


@dataclasses.dataclass(frozen=True, eq=False)
class Shapes:
    """Normalised clouds, with labels that index the requested classes."""

    points: np.ndarray  # float32 [shapes, stored, 3]
    labels: np.ndarray  # int32 [shapes]


@dataclasses.dataclass(frozen=True, eq=False)
class Splits:
    """Three disjoint sets of shapes, and where they came from."""

    train: Shapes
    validation: Shapes
    test: Shapes
    source: Source


def join_classes(classes: Sequence[Sequence[np.ndarray]], source: Source) -> Splits:
    """Joins each class's (train, validation, test) clouds, labelled by the class's position."""
    train, validation, test = map(_labelled, zip(*classes, strict=True))
    return Splits(train, validation, test, source)


def _labelled(clouds_by_class: Sequence[np.ndarray]) -> Shapes:
    labels = np.arange(len(clouds_by_class), dtype=np.int32)
    return Shapes(np.concatenate(clouds_by_class), np.repeat(labels, list(map(len, clouds_by_class))))
