"""Makes a synthetic copy of each real table that `experiments.synthetic` wrote, with one maker's default settings.

    python experiments/support/table_makers.py par runs/synthetic/real runs/synthetic/par sleepstudy EmplUK

This file imports nothing of the project at its top, so it also runs in a rival's own environment, or in a release's.
"""

import argparse
import importlib
import json
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd


class RealTable(NamedTuple):
    rows: pd.DataFrame
    set_column: str
    time_column: str | None

    @classmethod
    def read(cls, folder: Path, title: str) -> "RealTable":
        roles = json.loads((folder / f"{title}.json").read_bytes())
        return cls(pd.read_csv(folder / f"{title}.csv"), **roles)

    @property
    def set_count(self) -> int:
        return self.rows[self.set_column].nunique()

    @property
    def own_columns(self) -> list[str]:
        counts = self.rows.groupby(self.set_column).nunique(dropna=False)
        return list(counts.columns[counts.max() == 1])


def setflow(table: RealTable) -> pd.DataFrame:
    """It is told just the set column. It has no folds, since samples come from the model of all sets."""
    import tfp_setflow as sf

    model = sf.SetDensity(set_column=table.set_column, folds=0, random_state=0, verbose=False)
    return model.fit(table.rows).sample(table.set_count)


def par(table: RealTable) -> pd.DataFrame:
    """SDV 2's PARSynthesizer, which is also told the sets' own columns and the time column."""
    importlib.import_module("torch").manual_seed(0)
    np.random.seed(0)
    data = {"rows": table.rows}
    metadata = importlib.import_module("sdv.metadata").Metadata.detect_from_dataframes(data, infer_keys=None)
    for name, cells in table.rows.items():  # It would take a name such as "state" for personal data, and invent it.
        is_measured = name == table.time_column or (pd.api.types.is_numeric_dtype(cells) and cells.nunique() > 10)
        metadata.update_column(name, sdtype="numerical" if is_measured else "categorical")
    metadata.update_column(table.set_column, sdtype="id")
    metadata.set_sequence_key(table.set_column)
    if table.time_column:
        metadata.set_sequence_index(table.time_column)
    model = importlib.import_module("sdv.sequential").PARSynthesizer(metadata, context_columns=table.own_columns)
    model.fit(data)
    return model.sample_sequences(table.set_count)["rows"]


def mostlyai(table: RealTable) -> pd.DataFrame:
    """mostlyai's engine: one model of the sets' own columns, and one of their rows in time order, given those."""
    engine = importlib.import_module("mostlyai.engine")
    engine.set_random_state(0)
    key = table.set_column
    own = table.rows[[key, *table.own_columns]].drop_duplicates(key)
    rows = table.rows.drop(columns=table.own_columns)
    if table.time_column:
        rows = rows.sort_values([key, table.time_column])

    def made(split: dict[str, object], generate: dict[str, object]) -> pd.DataFrame:
        with tempfile.TemporaryDirectory() as folder:
            engine.split(workspace_dir=folder, model_type="TABULAR", **split)
            for step in (engine.analyze, engine.encode, engine.train):
                step(workspace_dir=folder)
            engine.generate(workspace_dir=folder, **generate)
            return pd.read_parquet(Path(folder) / "SyntheticData")

    new_own = made({"tgt_data": own, "tgt_primary_key": key}, {"sample_size": len(own)})
    of_rows = {"tgt_data": rows, "ctx_data": own, "tgt_context_key": key, "ctx_primary_key": key}
    return made(of_rows, {"ctx_data": new_own}).merge(new_own, on=key)[table.rows.columns]


MAKERS: dict[str, Callable[[RealTable], pd.DataFrame]] = {"setflow": setflow, "par": par, "mostlyai": mostlyai}


def make(maker: str, real_folder: Path, folder: Path, titles: Sequence[str]) -> None:
    """Writes each table that the `folder` lacks, and beside it the seconds of CPU that it took."""
    folder.mkdir(parents=True, exist_ok=True)
    for title in titles:
        path = folder / f"{title}.csv"
        if path.exists():
            continue
        start = time.process_time()
        synthetic = MAKERS[maker](RealTable.read(real_folder, title))
        seconds = time.process_time() - start
        path.with_suffix(".seconds").write_text(f"{seconds:.1f}\n", encoding="utf-8")
        unfinished = path.with_suffix(".part")
        synthetic.to_csv(unfinished, index=False)
        unfinished.replace(path)
        print(f"Wrote {path} after {seconds:.0f} s of CPU", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("maker", choices=MAKERS)
    parser.add_argument("real_folder", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("titles", nargs="+")
    make(**vars(parser.parse_args()))
