"""The figures of a comparison."""

import dataclasses

import pandas as pd

_MOST_LISTED_RULES = 10


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """How a synthetic table differs from the real one. Print it for a summary. Shares are from 0 to 1.

    A distance is Kolmogorov and Smirnov's, or for categories the total variation. An association is a rank correlation,
    or with a category Cramér's V, on up to 10,000 rows of the first 100 columns. The slopes are the 50 strongest of
    each level, and take a positive column with a long tail in logarithms. The classifier is gradient boosting, in five
    folds of whole sets.

    Attributes:
        counts: The `rows` and `sets` of each table.
        rules: Each `rule` with its `source`, the shares of `broken_rows` and `broken_sets`, and an `example`.
        columns: Each `column` with its `kind`, the `distance` of its distributions, the share of synthetic values
            `outside` the real range or categories, and the shares of `real_gaps` and `synthetic_gaps`.
        pairs: The `real` and the `synthetic` association of a `first` and a `second` column, and their `difference`.
        slopes: The `real` and the `synthetic` slope of `y` on `x` with their standard errors, at the `level` "within"
            or "between" sets. It `agrees` if it is off by at most a tenth, or two standard errors of the gap.
        detection: The AUROC with which a classifier tells synthetic "rows" and "sets" from real ones. 0.5 is ideal.
        copies: For each table, the shares of its `rows` and `sets` that equal a real one of another set.
        nearness: The share of synthetic sets that lie nearer to a real set than to a held-out one, were there as many
            of each. 0.5 is ideal, and copies give 1. It is None without held-out sets.
        notes: What was left out, and why.
    """

    counts: pd.DataFrame
    rules: pd.DataFrame
    columns: pd.DataFrame
    pairs: pd.DataFrame
    slopes: pd.DataFrame
    detection: dict[str, float]
    copies: pd.DataFrame
    nearness: float | None
    notes: list[str]

    def findings(self) -> dict[str, str]:
        """A sentence for each topic."""
        broken = (self.rules.broken_rows > 0).sum()
        found = {"Rules": f"{broken} of {len(self.rules)} are broken." if len(self.rules) else "There are none."}
        distances = self.columns.set_index("column").distance.dropna()
        if len(distances):
            found["Columns"] = (
                f"The mean distance is {distances.mean():.3f}, and the greatest is {distances.max():.3f}, "
                f"in {distances.idxmax()}."
            )
        if self.pairs.difference.notna().any():
            worst = self.pairs.iloc[0]
            found["Pairs"] = (
                f"Associations differ by {self.pairs.difference.mean():.3f} on average, and by {worst.difference:.3f} "
                f"for {worst['first']} and {worst.second}."
            )
        if len(self.slopes):
            places = {"within": "within sets", "between": "between sets", "rows": "across rows"}
            counts = [
                f"{agrees.sum()} of {len(agrees)} agree {places[level]}"
                for level, agrees in self.slopes.groupby("level", sort=False).agrees
            ]
            found["Slopes"] = ", and ".join(counts) + "."
        scores = " and ".join(f"{score:.2f} for {unit}" for unit, score in self.detection.items())
        found["Detection"] = f"The AUROC is {scores}; 0.5 is ideal."
        copied = " and ".join(f"{percent(share)} of the {unit}" for unit, share in self.copies.synthetic.items())
        by_chance = " and ".join(map(percent, self.copies.real))
        found["Copies"] = f"{copied} equal a real one; within the real table, {by_chance} do."
        found["Nearness"] = "It was not measured, since that needs held-out sets."
        if self.nearness is not None:
            found["Nearness"] = f"{self.nearness:.0%} are nearer to the real data than to the held-out; 50% is ideal."
        return found

    def __repr__(self) -> str:
        lines = [f"{topic}: {finding}" for topic, finding in self.findings().items()]
        broken = self.rules[self.rules.broken_rows > 0].head(_MOST_LISTED_RULES)
        lines[1:1] = [
            f"  {rule.rule}: {percent(rule.broken_rows)} of the rows, such as {rule.example}"
            for rule in broken.itertuples()
        ]
        return "\n".join(lines)


def percent(share: float) -> str:
    """Only none at all is 0%."""
    if 0 < share < 0.001:
        return "under 0.1%"
    return f"{share:.1%}" if share else "0%"
