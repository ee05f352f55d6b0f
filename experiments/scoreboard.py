"""Sets `SetDensity` beside a few lines of scikit-learn, at every question that users ask of tables of sets.

    python -m experiments.scoreboard --data_dir=GROUPS

GROUPS holds the tables that docs/results.md lists. Every fit has the default settings, but for the limits given here.
"""

from pathlib import Path

from absl import flags

from experiments.support.command import run_command, write_json

_TASKS = ["flights", "wells", "dose", "minutes", "musk1", "musk2", "wages", "blizzard", "faults"]

DATA_DIR = flags.DEFINE_string("data_dir", None, "The folder of the tables.")
OUTPUT_DIR = flags.DEFINE_string("output_dir", "runs/scoreboard", "Where to write. Models there are used again.")
TASKS = flags.DEFINE_list("tasks", _TASKS, "What to measure.")
MAX_MINUTES = flags.DEFINE_float("max_minutes", 10, "Training time of each fit.", 0.001)
MAX_STEPS = flags.DEFINE_integer("max_steps", None, "The most steps of each fit.", 1)
FOLDS = flags.DEFINE_integer("folds", 5, "The folds of whole sets that both sides are tested on.", 2)
SEED = flags.DEFINE_integer("seed", 0, "Seeds those folds and the faults.", 0)
flags.register_validator(TASKS, lambda names: set(names) <= set(_TASKS), f"must be among {', '.join(_TASKS)}")


def run() -> None:
    from experiments.support.duels import Duel
    from experiments.support.set_tasks import Tasks

    if not DATA_DIR.value or not (data_dir := Path(DATA_DIR.value).expanduser()).is_dir():
        raise ValueError("--data_dir must name the folder that holds yeast.parquet and the other tables")
    folder, limits = (
        Path(OUTPUT_DIR.value).expanduser(),
        {"max_minutes": MAX_MINUTES.value, "max_steps": MAX_STEPS.value},
    )
    tasks = Tasks(data_dir, folder, limits, FOLDS.value, SEED.value)
    print(f"{'task':44}{'measure':10}{'ours':>7}{'rival':>7}  difference, with two standard errors")
    for name in TASKS.value:
        results = []
        for result in getattr(tasks, name)():
            print(result, flush=True)
            results.append({**result._asdict(), "outcome": result.outcome} if isinstance(result, Duel) else result)
        write_json(folder / f"{name}.json", {"results": results})
    print(f"The models and the figures are in {folder}")


if __name__ == "__main__":
    run_command(run)
