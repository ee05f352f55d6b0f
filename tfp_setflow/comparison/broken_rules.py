"""Counts the synthetic rows and sets that break each rule of the real table."""

import numpy as np
import pandas as pd

from tfp_setflow.comparison.reading import Side
from tfp_setflow.rules.base import Rule
from tfp_setflow.rules.checking import first_break


def count_breaks(sources: dict[Rule, str], synthetic: Side) -> pd.DataFrame:
    """One row for each rule, the most broken first. `sources` says where each came from."""
    values = synthetic.values
    figures = []
    for rule, source in sources.items():
        is_broken = rule.broken(values)
        sets = np.logical_or.reduceat(is_broken, values.starts)
        example = first_break(rule, is_broken, values, synthetic.table) if is_broken.any() else ""
        figures.append((str(rule), source, is_broken.mean(), sets.mean(), example))
    rules = pd.DataFrame(figures, columns=["rule", "source", "broken_rows", "broken_sets", "example"])
    return rules.sort_values("broken_rows", ascending=False, kind="stable", ignore_index=True)
