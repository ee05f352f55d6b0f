"""Lets the pickles of earlier releases open.

A pickle names each class by the module that it was in when it was written. `RELEASED_CLASSES` lists every class that
a released pickle may name, with what reads it today. `MovedModules` offers those names: it makes up a module that no
longer exists, and adds to one that does exist the names that it has lost. It imports a class only when asked for it.

A public class is read by today's class. An inner class is read as plain data, so it is free to change or go. Either
its owner drops that data, as an estimator does with its caches, or it is built again from the data, as from a file.
"""

import dataclasses
import functools
import io
import pkgutil
import types
from collections.abc import Sequence
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any, Self

_PACKAGE = "tfp_setflow"

# What the classes below need of today's code, as "module:name".
MODEL_FROM_BYTES = "models.files:model_from_bytes"
DENSITY_MODEL_CLASSES = "density.files:MODEL_CLASSES"
REFERENCE_FROM_DICT = "anomalies.reference:Reference.from_dict"


class _Fields:
    """Reads an instance of an inner class as its attributes."""


class _Items(tuple[object, ...]):
    """Reads an inner named tuple as its items."""

    def __new__(cls, *items: object) -> Self:
        return super().__new__(cls, items)


class _DensityModel:
    """Reads a model of a `SetDensity`. Keras pickles a model as a call of this method on the bytes of its file.

    Which class reads the file depends on what it holds, since a released flow may carry the model of a table.
    """

    @staticmethod
    def _unpickle_model(buffer: io.BytesIO) -> object:
        return resolve(MODEL_FROM_BYTES)(buffer.getvalue(), resolve(DENSITY_MODEL_CLASSES))


class _Reference:
    """Reads the reference of an `AnomalyDetector`, whose fields are those that a released model file holds."""

    def __setstate__(self, state: dict[str, object]) -> None:
        reference = resolve(REFERENCE_FROM_DICT)(_as_stored(state))
        # Pickle has already made this object, and cannot be handed another. So this one turns into the reference.
        vars(self).update(vars(reference))
        self.__class__ = type(reference)


# By its released "module:name", each class's place today, or the class above that reads it.
RELEASED_CLASSES: dict[str, str | type] = {
    # The release of model format 1
    "models.fitted:FittedFlow": _DensityModel,
    "models.regression_flow:RegressionFlow": ":RegressionFlow",
    "models.set_flow:SetFlow": ":SetFlow",
    "regression.ensemble:Ensemble": "regression.ensemble:Ensemble",
    "regression.estimator:FlowRegressor": ":FlowRegressor",
    # The release of model format 6: estimators, and their models and caches
    "estimators.flow_regressor:FlowRegressor": ":FlowRegressor",
    "estimators.set_density:SetDensity": ":SetDensity",
    "estimators.set_target:SetTarget": _Fields,
    "models.folds:DensityRecord": _Fields,
    "models.regression.ensemble:Ensemble": "regression.ensemble:Ensemble",
    "models.regression.regression_flow:RegressionFlow": ":RegressionFlow",
    "models.sets.fitted_flow:FittedFlow": _DensityModel,
    "models.sets.set_flow:SetFlow": ":SetFlow",
    "models.tables.fitted_table:FittedTable": _DensityModel,
    "models.tables.fitted_table:TableRecord": _Fields,
    "profiles.encoder:Landmarks": _Fields,
    "profiles.encoder:SetEncoder": _Fields,
    # Their attributes and results
    "columns.grids:Grid": "columns.schema:Grid",
    "columns.schema:Bound": "columns.schema:Bound",
    "columns.schema:Column": "columns.schema:Column",
    "columns.schema:Scale": "columns.schema:Scale",
    "columns.schema:Schema": "columns.schema:Schema",
    "estimators.report:Report": "training.report:Report",
    "io.grouped:GroupedTable": "io.grouped:GroupedTable",
    "io.grouped:Part": "io.grouped:Part",
    "io.sets:NamedSet": "io.sets:NamedSet",
    "io.sets:SetCollection": "io.sets:SetCollection",
    "io.tables:Table": "io.tables:Table",
    "metrics.forecasts:likelihood_scorer": "metrics:likelihood_scorer",  # a function, which a search may hold
    "metrics.quality:SampleQuality": "metrics:SampleQuality",
    "queries.anomalies:Anomalies": "anomalies.results:Anomalies",
    # The anomaly detector, and the parts of its reference
    "queries.anomalies:AnomalyDetector": "queries:AnomalyDetector",
    "queries.calibration:Reference": _Reference,
    "queries.calibration:Trend": _Fields,
    "queries.comparison:Comparison": _Fields,
    "queries.spacing:SpacingScale": _Fields,
    "profiles.cells:CellNorms": _Fields,
    "profiles.norms:Margins": _Fields,
    "profiles.norms:Norms": _Fields,
    "profiles.peers:Peers": _Fields,
    "profiles.profiler:Profiler": _Fields,
    "profiles.profiler:Profiles": _Items,
    "profiles.profiler:Trait": _Items,
}


def resolve(place: str) -> Any:
    """Imports what is at "module:name" in this package. A place without a module is a name of the package itself."""
    separator = "" if place.startswith(":") else "."
    return pkgutil.resolve_name(f"{_PACKAGE}{separator}{place}")


class MovedModules:
    """A finder for `sys.meta_path`. It looks only at the released modules and at the packages that they were in."""

    def __init__(self) -> None:
        self._modules = {f"{_PACKAGE}.{place.partition(':')[0]}" for place in RELEASED_CLASSES}
        self._packages = {module.rpartition(".")[0] for module in self._modules} - {_PACKAGE}

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: types.ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._modules and name not in self._packages:
            return None
        spec = PathFinder.find_spec(name, path) or ModuleSpec(name, None)
        if name in self._modules:
            spec.loader = _ReleasedNamesLoader(spec.loader)
        elif spec.submodule_search_locations is None:
            spec.submodule_search_locations = []  # Python looks for a module only below a package.
        return spec


class _ReleasedNamesLoader(Loader):
    """Loads today's module of a released name, if there is one, and lets it fall back on the released classes."""

    def __init__(self, own_loader: Loader | None) -> None:
        self._own_loader = own_loader

    def exec_module(self, module: types.ModuleType) -> None:
        vars(module)["__getattr__"] = functools.partial(_released_class, module.__name__)
        if self._own_loader and module.__spec__:
            module.__loader__ = self._own_loader
            module.__spec__.loader = self._own_loader
            self._own_loader.exec_module(module)


def _released_class(module: str, name: str) -> type:
    released_place = f"{module.removeprefix(f'{_PACKAGE}.')}:{name}"
    reader = RELEASED_CLASSES.get(released_place)
    # A class that is listed in its own place has been looked for there already.
    if reader is None or reader == released_place:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return resolve(reader) if isinstance(reader, str) else reader


def _as_stored(value: object) -> object:
    """As a model file's settings hold it: dicts and lists, without what was cached under a private name."""
    if isinstance(value, _Fields) or dataclasses.is_dataclass(value):
        return _as_stored(vars(value))
    if isinstance(value, dict):
        return {name: _as_stored(field) for name, field in value.items() if not name.startswith("_")}
    if isinstance(value, list | tuple):
        return [_as_stored(item) for item in value]
    return value
