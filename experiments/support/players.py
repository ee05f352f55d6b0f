"""How well synthetic baseball players resemble real ones, and whether they copy any."""

import warnings

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import NearestNeighbors

PLAYER = "playerID"
_OWN, _CATEGORIES = ["birthCountry", "weight", "height", "bats", "throws"], ["teamID", "lgID", "POS"]
_NUMBERS = ["yearID", "G", "GS", "InnOuts", "PO", "A", "E", "DP"]
_COMPARED = 4000


def detection(real: pd.DataFrame, drawn: pd.DataFrame) -> float:
    """The five-fold AUROC of gradient boosting that tells them apart. 0.5 is ideal."""
    both = [_careers(table) for table in (real, drawn)]
    count = min(_COMPARED, *map(len, both))
    features = pd.concat([each.sample(count, random_state=0) for each in both]).dropna(axis=1, how="all")
    classifier = HistGradientBoostingClassifier(random_state=0)
    return float(cross_val_score(classifier, features, np.repeat([0, 1], count), cv=5, scoring="roc_auc").mean())


def distances(training: pd.DataFrame, others: pd.DataFrame) -> np.ndarray:
    """From each of the other players to the nearest training one, by their standardised careers and own columns."""
    both = [
        np.arcsinh(_careers(table))
        .join(table.groupby(PLAYER)[_OWN].first())
        .join(pd.crosstab(table[PLAYER], table.teamID).clip(0, 1))
        for table in (training, others)
    ]
    features = pd.get_dummies(pd.concat(both, keys=[0, 1]), dtype=float).astype(float)
    is_flag = features.fillna(0).isin([0, 1]).all()
    standard = ((features - features.loc[0].mean()) / features.loc[0].std().mask(is_flag, 1)).fillna(0)
    return NearestNeighbors(n_neighbors=1).fit(standard.loc[0]).kneighbors(standard.loc[1])[0][:, 0]


def quality(real: pd.DataFrame, drawn: pd.DataFrame) -> float | None:
    """SDMetrics' multi-table score, for a table of players and one of their rows. None without that package."""
    try:
        from sdmetrics.reports.multi_table import QualityReport
    except ImportError:
        return None

    def tables(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
        table = table.astype(dict.fromkeys([*_NUMBERS, "weight", "height"], float))
        return {"players": table.groupby(PLAYER)[_OWN].first().reset_index(), "rows": table.drop(columns=_OWN)}

    kinds = {PLAYER: "id"} | dict.fromkeys([*_NUMBERS, "weight", "height"], "numerical")
    described = {
        title: {"columns": {name: {"sdtype": kinds.get(name, "categorical")} for name in table}}
        for title, table in tables(real).items()
    }
    link = {
        "parent_table_name": "players",
        "child_table_name": "rows",
        "parent_primary_key": PLAYER,
        "child_foreign_key": PLAYER,
    }
    metadata = {
        "tables": described | {"players": {**described["players"], "primary_key": PLAYER}},
        "relationships": [link],
    }
    with warnings.catch_warnings(action="ignore"):
        (report := QualityReport()).generate(tables(real), tables(drawn), metadata, verbose=False)
    return float(report.get_score())


def _careers(table: pd.DataFrame) -> pd.DataFrame:
    players = table.astype(dict.fromkeys(_NUMBERS, float)).groupby(PLAYER)
    moments = players[_NUMBERS].agg(["mean", "std", "min", "max"])
    moments.columns = ["_".join(each) for each in moments.columns]
    return pd.concat([moments, players[_CATEGORIES].nunique(), players.size().rename("size")], axis=1)
