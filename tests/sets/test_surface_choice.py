"""Which sets get the model of surfaces."""

import numpy as np
import pandas as pd
import pytest
from benches import COLUMNS, bench, moved

import tfp_setflow as sf
from tfp_setflow.sets.screening import examples_of

RNG = np.random.default_rng(0)
BENCHES = np.array([moved(bench(seed, 300), seed) for seed in range(6)])
NORMAL = RNG.normal(size=(6, 300, 3))


def choice(sets, **options):
    model = sf.SetDensity(**options)
    examples = examples_of(model.read(sets), None, model.get_params())
    return examples.preset, examples.points and tuple(examples.points)


@pytest.mark.parametrize(
    ("sets", "normals"), [(BENCHES[..., :3], None), (BENCHES, 3), (BENCHES[..., [0, 1, 2, 6, 7, 8, 3, 4, 5]], 6)]
)
def test_surfaces_get_the_default(sets, normals):
    assert choice(sets) == ("default", (normals,))
    assert choice(sets, preset="latent") == ("latent", None)


@pytest.mark.parametrize(
    "sets",
    [
        NORMAL,
        NORMAL @ [[1, 1, 1], [0, 1, 1], [0, 0, 0.001]],
        np.exp(1.5 * NORMAL),
        np.concatenate([NORMAL[..., :2], np.round(NORMAL[..., 2:])], -1),
        RNG.random((6, 300, 3)),
        BENCHES[:, :50, :3],
        np.concatenate([BENCHES[..., :3], NORMAL[..., :1]], -1),
    ],
    ids=["normal", "correlated", "skewed", "levels", "uniform", "small", "a fourth number"],
)
def test_other_numbers_do_not(sets):
    assert choice(sets) == ("latent", None)


def test_the_names_of_a_tables_columns_count():
    def table(names):
        return pd.DataFrame(BENCHES[..., : len(names)].reshape(-1, len(names)), columns=names).assign(
            scan=np.repeat(range(6), 300)
        )

    assert choice(table(COLUMNS), set_column="scan") == ("default", (3,))
    assert choice(table(["age", "income", "debt"]), set_column="scan", normalize="center") == ("latent", None)


@pytest.mark.parametrize("name", ["airplane", "chair", "car"])
def test_real_shapes_are_surfaces(modelnet_dir, name):
    assert choice(np.load(modelnet_dir / f"{name}.npz")["points"][:25].astype(float)) == ("default", (None,))


@pytest.mark.parametrize(("sets", "advice"), [(NORMAL[..., :2], "x, y and z first"), (BENCHES, "`preset=default`")])
def test_a_pose_is_refused_where_it_has_no_meaning(sets, advice):
    with pytest.raises(ValueError, match=advice):
        choice(sets, normalize="pose", preset="latent")
