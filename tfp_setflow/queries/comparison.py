"""Sets beside a reference's ordinary sets, by their profiles and by the model's surprise at each column."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfp_setflow.columns.records import Records
from tfp_setflow.columns.schema import Column, Schema
from tfp_setflow.profiles.cells import CellNorms
from tfp_setflow.profiles.peers import Findings, Peers
from tfp_setflow.profiles.profiler import MISFIT, Profiler, Profiles
from tfp_setflow.queries.oddity import Oddity

_MOST_EXCESS, _LEAST_SIZE_TAIL = 6.0, 0.1  # nats of a cell, and the logarithm of a ratio


class Evidence(NamedTuple):
    """The `Cells` of many sets."""

    rows: Records
    is_usual: np.ndarray
    labels: np.ndarray
    surprises: np.ndarray | None

    @classmethod
    def of(cls, oddities: Sequence[Oddity]) -> "Evidence":
        cells: list[Any] = [each.cells for each in oddities]
        values, is_known, is_usual = (np.concatenate([each[at] for each in cells]) for at in range(3))
        rows = Records(values, is_known, np.array([len(each.values) for each in cells]))
        surprises = None if cells[0].surprises is None else np.concatenate([each.surprises for each in cells])
        return cls(rows, is_usual, np.array([each.label for each in cells]), surprises)

    def profiles(self, profiler: Profiler, norms: CellNorms) -> Profiles:
        """Of the usual rows, so that one wild row makes no odd group. Cells that were not known have been drawn."""
        usual = Records.of(self.rows.values, self.rows.sizes).showing(self.is_usual[:, None])
        return profiler.profiles(
            usual, None if self.surprises is None else np.minimum(self.surprises - norms.surprises, _MOST_EXCESS)
        )


@dataclasses.dataclass(frozen=True, eq=False)
class Comparison:
    peers: Peers
    cells: CellNorms
    sizes: list[float]  # the 1%, 10%, 50%, 90% and 99% quantiles; none if the size is not to be judged
    own_columns: tuple[Column, ...]
    own_usual: np.ndarray  # [2, own columns]: the median value and the median surprise

    @classmethod
    def of(cls, schema: Schema, oddities: Sequence[Oddity]) -> "Comparison":
        """Arrays that all have one size were resampled to it, so another size is not odd there."""
        seen, own_columns = Evidence.of(oddities), schema.set_columns if schema.order else ()
        rows, is_table = Records.of(seen.rows.values, seen.rows.sizes), seen.surprises is not None
        profiler = Profiler.of(schema.columns, rows, has_misfits=is_table)
        cells = CellNorms.of(profiler, rows, seen.surprises)
        peers = Peers.of(
            profiler, seen.profiles(profiler, cells), profiler.plain(rows), seen.labels, max(len(schema.classes), 1)
        )
        sizes = np.quantile(rows.sizes, [0.01, 0.1, 0.5, 0.9, 0.99]).tolist() * bool(is_table or np.ptp(rows.sizes))
        own = (
            np.ma.median(np.ma.masked_invalid([each.cells.own for each in oddities if each.cells]), 0).filled(0)
            if own_columns
            else np.zeros((2, 0))
        )
        named = tuple(Column(each.name, each.kind, categories=each.categories) for each in own_columns)
        return cls(peers, cells, sizes, named, own)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Comparison":
        own = tuple(map(Column.from_dict, fields["own_columns"]))
        return cls(
            Peers.from_dict(fields["peers"]), CellNorms(**fields["cells"]), fields["sizes"], own, fields["own_usual"]
        )

    def findings(self, seen: Evidence) -> Findings:
        profiler, has_column = self.peers.profiler, seen.rows.totals(seen.rows.is_known) > 0
        is_shown = np.transpose([has_column[:, list(trait.columns)].all(1) for trait in profiler.traits])
        is_shown[:, profiler.are(MISFIT)] &= has_column.all(1, keepdims=True)
        return self.peers.findings(seen.profiles(profiler, self.cells), seen.labels, is_shown)

    def size_oddity(self, sizes: np.ndarray) -> np.ndarray:
        """In deviations: -inf among the usual sizes, and 3 as far beyond them as their last tenth is wide."""
        if not self.sizes:
            return np.full(len(sizes), -np.inf)
        least, low, _, high, most = np.log(self.sizes)
        below, above = (
            (least - np.log(sizes)) / max(low - least, _LEAST_SIZE_TAIL),
            (np.log(sizes) - most) / max(most - high, _LEAST_SIZE_TAIL),
        )
        beyond = np.maximum(below, above)
        return np.where(beyond > 0, 3 * np.sqrt(np.abs(beyond)), -np.inf)
