"""Times queries beside another checkout of this project, each in processes of its own that take turns.

    git worktree add ../released 2a58fe0
    python -m benchmarks.releases --other=../released

Each figure leaves out importing, loading and tracing: it is the time for all the input less that for a little.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from absl import app, flags

_START = """
import json, sys, time, numpy as np, pandas as pd, tfp_setflow as sf
from tfp_setflow.cli.setflow import main
rng, share, found = np.random.default_rng(0), float(sys.argv[1]), {}

def measure(title, work, count, prepare=lambda size: size):
    sizes, seconds = [2, 2, round(count * share)], []
    for size in sizes:
        given, start = prepare(size), time.perf_counter()
        work(given)
        seconds.append(time.perf_counter() - start)
    found[title] = (seconds[2] - seconds[1]) * count / (sizes[2] - sizes[1])
    open("found.json", "w").write(json.dumps(found))
"""
_WORK = {
    "sets": """
sets = rng.normal(size=(21_000, 1, 3)) + rng.normal(size=(21_000, 8, 3))
for kind, flags in (("csv", ["--set_column=set"]), ("npy", [])):
    def written(part):
        np.save("data.npy", part)
        table = pd.DataFrame(part.reshape(-1, 3), columns=list("abc"))
        table.assign(set=np.arange(len(table)) // 8).to_csv("data.csv", index=False)
        return "data." + kind
    main(["fit", written(sets[-1000:]), *flags, "--folds=0", "--max_steps=50", "--output=m.keras"])
    for command in ("score", "embed", "complete"):
        run = lambda path: main([command, "m.keras", path, "--output=out.csv"])
        title = f"setflow {command}, 20,000 sets of 8 rows in a {kind} file"
        measure(title, run, 20_000, lambda size: written(sets[:size]))
""",
    "clouds": """
model, clouds = sf.SetFlow(3), rng.normal(size=(200, 1000, 3))
measure("scoring 200 clouds of 1000 points", lambda size: model.log_prob(clouds[:size]), 200)
measure("sampling 200 clouds of 1000 points", lambda size: model.sample(size, 1000), 200)
""",
    "quantiles": """
X = rng.uniform(-2, 2, (4000, 1))
y = X * rng.choice([-1, 1], (4000, 2)) + rng.normal(0, 0.3, (4000, 2))
for title, flow, targets in (("two targets", "spline", y), ("flow_matching", "flow_matching", y[:, 0])):
    model = sf.FlowRegressor(flow, max_steps=500, random_state=0).fit(X[:1000], targets[:1000])
    measure(f"3 quantiles of 4000 rows, {title}", lambda size: model.predict_quantiles(X[:size]), 4000)
""",
}

OTHER = flags.DEFINE_string("other", None, "The folder of the other checkout.", required=True)
ONLY = flags.DEFINE_multi_enum("only", list(_WORK), list(_WORK), "The work to time. May be repeated.")
SHARE = flags.DEFINE_float(
    "other_share", 1, "The share of the input that the other gets. Its time is scaled up.", 0.02, 1
)


def timed(checkout: Path, work: str, share: float) -> dict[str, float]:
    env = os.environ | {"PYTHONPATH": str(checkout.resolve()), "TF_CPP_MIN_LOG_LEVEL": "3"}
    with tempfile.TemporaryDirectory() as folder:
        result = subprocess.run(
            [sys.executable, "-c", _START + work, str(share)], cwd=folder, env=env, capture_output=True
        )
        if result.returncode:
            sys.exit(result.stderr.decode())
        return json.loads(Path(folder, "found.json").read_text())


def main(_: list[str]) -> None:
    if not Path(OTHER.value, "tfp_setflow").is_dir():
        raise app.UsageError(f"--other is {OTHER.value}, which is no checkout of this project")
    print(f"{'seconds':60}{'this':>8}{'other':>8}{'ratio':>7}")
    for name in ONLY.value:
        ours, theirs = (
            timed(Path(__file__).parents[1], _WORK[name], 1),
            timed(Path(OTHER.value), _WORK[name], SHARE.value),
        )
        for title, seconds in ours.items():
            print(f"{title:60}{seconds:8.1f}{theirs[title]:8.1f}{theirs[title] / seconds:7.1f}", flush=True)


if __name__ == "__main__":
    app.run(main)
