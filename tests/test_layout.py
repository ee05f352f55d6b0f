"""Imports point one way, and private names stay private."""

import ast
import graphlib
import os
import runpy
import subprocess
import sys
from pathlib import Path

import keras
import pytest

import tfp_setflow as sf

PACKAGE = Path(__file__).resolve().parents[1] / "tfp_setflow"
# Each part imports only from itself and from those of earlier lines.
LAYERS = [
    ("arguments",),
    ("tracing",),
    ("checks", "keras_hooks"),
    ("columns",),
    ("io",),
    ("data", "metrics", "plots", "rules"),
    ("networks",),
    ("bijectors",),
    ("distributions",),
    ("training",),
    ("models",),
    ("serving", "anomalies"),
    ("sets", "tables", "regression"),
    ("comparison",),
    ("density",),
    ("callbacks", "queries", "loading", "exporting", "moved", "registering"),
    ("__init__",),
    ("cli",),
]
LAYER_OF = {part: at for at, parts in enumerate(LAYERS) for part in parts}
SOURCES = {path.relative_to(PACKAGE): ast.parse(path.read_text("utf-8")) for path in PACKAGE.rglob("*.py")}


def imported(tree):
    """Every dotted name, those inside functions too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), "imports are absolute"
            yield from (".".join(filter(None, [getattr(node, "module", None), each.name])) for each in node.names)


def part_of(path):
    return Path(path.parts[0]).stem


def imported_files(sources):
    """For each file, the files of the package that it imports: at its top, in functions, or only for their types."""

    def file_of(name):
        parts = name.split(".")[1:]
        for length in range(len(parts), -1, -1):
            module = Path(*parts[:length])
            for path in (Path(f"{module}.py"), module / "__init__.py"):
                if path in sources:
                    return path

    return {
        path: {file_of(name) for name in imported(tree) if name.split(".")[0] == "tfp_setflow"}
        for path, tree in sources.items()
    }


def circle_in(sources):
    try:
        graphlib.TopologicalSorter(imported_files(sources)).prepare()
    except graphlib.CycleError as error:
        return list(map(str, error.args[1]))
    return None


def test_no_files_import_each_other_in_a_circle():
    assert circle_in(SOURCES) is None


@pytest.mark.parametrize(
    "closing",
    [
        "from tfp_setflow.area.one import name",
        "def later():\n    from tfp_setflow.area import one",
        "if TYPE_CHECKING:\n    import tfp_setflow.area.one",
        "import tfp_setflow as sf",
    ],
)
def test_a_circle_would_be_noticed(closing):
    texts = {"__init__.py": "from tfp_setflow.area.one import name", "area/one.py": "from tfp_setflow.two import name"}
    sources = {Path(path): ast.parse(text) for path, text in texts.items()}
    assert circle_in(sources | {Path("two.py"): ast.parse("")}) is None
    assert "two.py" in circle_in(sources | {Path("two.py"): ast.parse(closing)})


def test_imports_point_one_way():
    backward = [
        (str(path), str(other))
        for path, others in imported_files(SOURCES).items()
        for other in others
        if part_of(other) != part_of(path) and LAYER_OF[part_of(other)] >= LAYER_OF[part_of(path)]
    ]
    assert backward == []


def test_the_package_imports_nothing_that_only_a_checkout_has():
    packages = {name.split(".")[0] for tree in SOURCES.values() for name in imported(tree)}
    assert packages & {"experiments", "benchmarks", "unittest"} == set()


def foreign_private_names(tree):
    """The private attributes that it takes of anything but `self`. A named tuple's own are public."""
    attributes = (node for node in ast.walk(tree) if isinstance(node, ast.Attribute))
    private = (node for node in attributes if node.attr.startswith("_") and not node.attr.endswith("__"))
    return {node.attr for node in private if getattr(node.value, "id", None) != "self"} - {"_fields", "_replace"}


def test_the_command_and_the_queries_use_no_private_name_of_a_model():
    outer = [tree for path, tree in SOURCES.items() if part_of(path) in ("cli", "queries", "anomalies")]
    assert {name for tree in outer for name in foreign_private_names(tree)} == set()


def test_the_command_reaches_models_through_their_public_names():
    reached = {other for path, others in imported_files(SOURCES).items() if part_of(path) == "cli" for other in others}
    inner = range(LAYER_OF["networks"], LAYER_OF["__init__"])
    found = {
        other.as_posix() for other in reached if LAYER_OF[part_of(other)] in inner and part_of(other) != "training"
    }
    assert found == {"regression/table_columns.py"}, "which only reads a table"


def test_one_file_holds_the_private_names_of_keras():
    model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1)])
    model.compile("adam", "mse")
    model.optimizer.build(model.weights)
    theirs = {name for name in (*dir(model), *dir(model.optimizer)) if name.startswith("_") and not name.endswith("__")}
    theirs -= {*dir(sf.bijectors.ActNorm(1)), "_lock"}  # TensorFlow's own, and plain words
    names = {
        str(path): {getattr(node, "attr", getattr(node, "name", None)) for node in ast.walk(tree)} & theirs
        for path, tree in SOURCES.items()
    }
    # Released pickles call a method of that name, whatever Keras has since, and `moved.py` defines its own.
    elsewhere = {path: own for path, own in names.items() if own and path != "keras_hooks.py"}
    assert elsewhere == {"moved.py": {"_unpickle_model"}}
    assert {"_make_function", "_maybe_symbolic_build", "_loss_tracker"} <= names["keras_hooks.py"]


@pytest.mark.parametrize("name", ["_make_function", "_maybe_symbolic_build"])
def test_keras_still_calls_what_we_replace(name, random_flow, monkeypatch):
    def reached(*args, **kwargs):
        raise InterruptedError

    model = random_flow(1, flow="affine")
    model.compile("sgd")
    monkeypatch.setattr(type(model), name, reached)
    with pytest.raises(InterruptedError):
        model.fit([[0.0], [1]], [0, 1], verbose=0)


def test_another_backend_is_refused(monkeypatch):
    monkeypatch.setattr(keras.backend, "backend", lambda: "jax")
    with pytest.raises(ImportError, match="not jax: set KERAS_BACKEND=tensorflow"):
        runpy.run_path(PACKAGE / "keras_hooks.py")


def test_a_mistake_in_the_data_does_not_wait_for_tensorflow(tmp_path):
    (tmp_path / "wide.csv").write_text("\n".join(",".join([cell] * 1001) for cell in ("1.5", "2.5")))
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "tfp_setflow.cli.setflow",
        "fit",
        "wide.csv",
        "--output=m.keras",
    ]
    env = {**os.environ, "PYTHONPATH": str(PACKAGE.parent)}
    result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert "1,001 columns, past the limit of 1,000: choose some with --columns" in result.stderr
    assert " tensorflow" not in result.stderr
