"""What users ask of tables of sets, each answered by `SetDensity` and by a rival on the same folds.

A task yields `Duel`s, and lines of other findings.
"""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import IsolationForest

import tfp_setflow as sf
from experiments.support import duels, set_faults, set_rivals
from experiments.support.duels import Duel

Results = Iterator[Duel | str]
_CHANNELS, _FLIGHT_NUMBERS = ["FITC-A", "FSC-A", "SSC-A"], ["hour", "dep_delay", "arr_delay", "air_time", "distance"]
_FAULTY = {  # each table's file, set column, numbers and categories
    "liver": ("liver.csv", "id", ["bili", "albumin", "alk.phos", "ast", "platelet", "protime"], ["edema", "stage"]),
    "wages": ("wages.parquet", "idcode", ["ttl_exp", "tenure", "hours", "ln_wage"], ["ind_code", "occ_code"]),
    "schools": ("../tables/schools.csv", "School", ["SES", "MathAch"], ["Minority", "Sex"]),
}
_MOST_FAULTY_SETS = 500


@dataclasses.dataclass
class Tasks:
    data_dir: Path
    output_dir: Path  # A model that is there is used again.
    settings: dict[str, Any]
    folds: int
    seed: int

    def flights(self) -> Results:
        table = self._read("flights.parquet")
        is_bad = (table.dep_delay.isna().groupby(table.date).mean() > 0.1).to_numpy()
        flown = table[["date", *_FLIGHT_NUMBERS]].dropna().sort_values("date", kind="stable")
        ours = self._fitted("flown", flown, "date").anomalies(flown).sets.score.to_numpy()
        days = flown.groupby("date").agg(["mean", "std"]).to_numpy()
        theirs = -IsolationForest(n_estimators=500, random_state=0).fit(days).score_samples(days)
        yield duels.of_ranking("flights: days of many cancellations", is_bad, ours, theirs)

    def blizzard(self) -> Results:
        table = self._read("flights.parquet")
        days = self._fitted("flights", table, "date").anomalies(table).sets.sort_values("score", ascending=False)
        yield from (f"  {str(day.set)[:10]}, p = {day.p_value:.3f}: {day.verdict}" for day in days[:5].itertuples())
        rank = 1 + days["set"].astype(str).str.startswith("2013-02-09").argmax()
        yield f"The blizzard of 9 February is day {rank} of {len(days)}."

    def wells(self) -> Results:
        table, rng = self._read("yeast.parquet")[["well", *_CHANNELS]], np.random.default_rng(self.seed)
        medians, scores, p_values = table.groupby("well")["FITC-A"].median(), [], []
        for name, seen, new in self._folds("wells", table, "well"):
            mixed = new.copy()
            for well, rows in new.groupby("well"):
                donor = table[table.well == (medians.idxmax() if medians[well] < 400 else medians.idxmin())]
                mixed.loc[rows.index[: len(rows) // 5], _CHANNELS] = (
                    donor[_CHANNELS].sample(len(rows) // 5, random_state=rng).to_numpy()
                )
            model, cases = self._fitted(name, seen, "well"), (new, mixed, new.assign(**{"SSC-A": 1.3 * new["SSC-A"]}))
            found = [model.anomalies(case).sets for case in cases]
            theirs = [set_rivals.mahalanobis(_of_wells(seen), _of_wells(case)) for case in cases]
            scores.append([[each.score for each in found], theirs])
            p_values += list(found[0].p_value)
        ours, theirs = np.concatenate(scores, -1)
        yield duels.of_pairs("yeast: a fifth of the cells are foreign", ours[[0, 1]], theirs[[0, 1]])
        yield duels.of_pairs("yeast: SSC-A times 1.3", ours[[0, 2]], theirs[[0, 2]])
        yield _alarms("yeast", np.array(p_values))

    def dose(self) -> Results:
        table = self._read("yeast.parquet")
        table = table[["well", *_CHANNELS]].assign(high=(table.dose >= 0.3) * 1)
        yield from self._classify("dose", "yeast: is the dose at least 0.3?", table, "well", "high", _of_wells)

    def minutes(self) -> Results:
        table, results = self._read("yeast.parquet").drop(columns="dose"), []
        truth = table.groupby("well").minutes.first()
        for name, seen, new in self._folds("minutes", table, "well"):
            model, own = self._fitted(name, seen, "well", set_target="minutes"), truth[new.well.unique()]
            theirs = set_rivals.ridge(_of_wells(seen), truth[seen.well.unique()], _of_wells(new))
            low, high = model.predict_quantiles(new := new.drop(columns="minutes"), [0.05, 0.95]).to_numpy().T
            results.append([model.predict(new) - own, theirs - own, (low <= own) & (own <= high)])
        *errors, is_covered = np.concatenate(results, -1)
        yield duels.of_means("yeast: the minutes of a well", "R2", *(1 - np.square(errors) / truth.var(ddof=0)))
        yield f"yeast: {is_covered.mean():.1%} of the wells' minutes lie in their 90% interval."

    def musk1(self) -> Results:
        yield from self._classify(
            "musk1", "musk1: the class", self._read("musk1.parquet"), "molecule", "musk", _of_molecules
        )

    def musk2(self) -> Results:
        yield from self._classify(
            "musk2", "musk2: the class", self._read("musk2.parquet"), "molecule", "musk", _of_molecules
        )

    def wages(self) -> Results:
        table = self._read("wages.parquet")
        is_hidden = np.random.default_rng(self.seed).permutation(len(table)) % 5 == 0
        truth, table = table.ln_wage[is_hidden], table.assign(ln_wage=table.ln_wage.mask(is_hidden))
        filled = self._fitted("hidden_wages", table, "idcode").fill(table, quantiles=[0.05, 0.95])[is_hidden]
        squares = (
            pd.DataFrame({"ours": filled.ln_wage, "theirs": set_rivals.boosted_wages(table)}).sub(truth, axis=0) ** 2
        )
        (ours, theirs), women = np.sqrt(squares.mean()), (squares.ours - squares.theirs).groupby(table.idcode)
        error = np.linalg.norm(women.sum() - women.size() * (ours**2 - theirs**2)) / len(truth)
        yield Duel("wages: fill a fifth of ln_wage", "RMSE", ours, theirs, 2 * error / (ours + theirs))
        covered = truth.between(filled["ln_wage_q0.05"], filled["ln_wage_q0.95"]).mean()
        yield f"wages: {covered:.1%} lie in their 90% interval."

    def faults(self) -> Results:
        """On half of each table's sets, by a fit to the other half."""
        for title, (file, key, numbers, categories) in _FAULTY.items():
            table = self._read(file)[[key, *numbers, *categories]].astype(dict.fromkeys(numbers, float))
            name, seen, new = next(self._folds(f"faults_{title}", table, key, 2))
            model = self._fitted(name, seen, key, categorical=categories)
            usual = model.anomalies(new).sets
            yield _alarms(title, usual.p_value.to_numpy(), usual["size"].to_numpy())
            faults, levels = (
                set_faults.Faults(seen, key, numbers, categories, np.random.default_rng(self.seed)),
                {each: seen[each].dropna().unique() for each in categories},
            )
            chosen = usual[usual["size"] >= 4][:_MOST_FAULTY_SETS]
            new, described = new[new[key].isin(chosen["set"])], set_rivals.with_counts(seen, key, numbers, levels)
            for kind in set_faults.KINDS:
                parts, touched = zip(*(getattr(faults, kind)(rows) for _, rows in new.groupby(key)), strict=True)
                found = model.anomalies(faulty := pd.concat(parts, ignore_index=True)).sets
                theirs = [
                    set_rivals.mahalanobis(described, set_rivals.with_counts(each, key, numbers, levels))
                    for each in (new, faulty)
                ]
                named = [
                    own in column.split(", ")
                    for own, column, p in zip(touched, found.column, found.p_value, strict=True)
                    if own and p <= 0.05
                ]
                duel = duels.of_pairs(f"{title}: {kind}", [chosen.score, found.score], theirs)
                yield f"{duel}" + (f"; {np.mean(named):.0%} of {len(named)} alarms name the column" if named else "")

    def _classify(self, name: str, title: str, table: pd.DataFrame, key: str, label: str, summarize: Any) -> Results:
        truth, results = table.groupby(key)[label].first(), []
        for fold, seen, new in self._folds(name, table, key):
            model, (rows, unseen) = (
                self._fitted(fold, seen, key, label=label),
                (each.drop(columns=label) for each in (seen, new)),
            )
            theirs = set_rivals.logistic(summarize(rows), truth[seen[key].unique()], summarize(unseen))
            results.append(np.abs(1 - truth[new[key].unique()].to_numpy() - [model.predict_proba(unseen)[1], theirs]))
        right = np.concatenate(results, -1)  # the probability of the true class
        yield duels.of_means(title, "accuracy", *(right > 0.5))
        yield duels.of_means(title, "log-loss", *-np.log(right))

    def _folds(
        self, name: str, table: pd.DataFrame, key: str, count: int | None = None
    ) -> Iterator[tuple[str, Any, Any]]:
        """Of whole sets, which are sorted by their names."""
        table = table.sort_values(key, kind="stable")
        places = pd.factorize(table[key])[0]
        folds = np.random.default_rng(self.seed).permutation(places.max() + 1)[places] % (count or self.folds)
        return ((f"{name}_{fold}", table[folds != fold], table[folds == fold]) for fold in range(count or self.folds))

    def _read(self, name: str) -> pd.DataFrame:
        return (pd.read_csv if name.endswith(".csv") else pd.read_parquet)(self.data_dir / name)

    def _fitted(self, name: str, table: pd.DataFrame, key: str, **options: Any) -> "sf.SetDensity":
        if not (path := self.output_dir / f"{name}_seed{self.seed}.keras").exists():
            (model := sf.SetDensity(set_column=key, **self.settings, **options).fit(table)).save(path)
            return model
        return sf.SetDensity.load(path)


def _of_wells(table: pd.DataFrame) -> pd.DataFrame:
    return set_rivals.summaries(np.arcsinh(table[_CHANNELS] / 150).assign(well=table.well), "well", _CHANNELS)


def _of_molecules(table: pd.DataFrame) -> np.ndarray:
    return table.groupby("molecule").agg(["mean", "std", "min", "max", "median"]).to_numpy()


def _alarms(title: str, p_values: np.ndarray, sizes: np.ndarray | None = None) -> str:
    line = f"{title}: {np.mean(p_values < 0.05):.1%} of {len(p_values):,} fresh ordinary sets have p < 0.05"
    if sizes is None:
        return line + "."
    shares = pd.Series(p_values < 0.05).groupby(pd.qcut(sizes, 4, duplicates="drop"), observed=True).mean()
    return f"{line}; from the smallest sets to the largest, {', '.join(f'{share:.1%}' for share in shares)}."
