"""Ranks finished runs by their paired differences over test shapes.

    python -m experiments.rank --runs=OUT1,OUT2,OUT3

Shapes differ far more than models do, so a paired difference is much surer than the two means suggest.
"""

from absl import flags

from experiments.support import run_folders
from experiments.support.command import run_command
from experiments.support.margins import with_margin

flags.adopt_module_key_flags(run_folders)


def run() -> None:
    runs = sorted(run_folders.read_runs(), key=lambda each: -each.test_scores.mean())
    protocols = {each.protocol: each.folder for each in runs}
    if len(protocols) > 1:
        tests = " and ".join(f"{folder} under {name!r}" for name, folder in protocols.items())
        raise ValueError(
            f"the runs were tested under different protocols, {tests}: test them again with one --protocol"
        )
    width = max(len(str(each.folder)) for each in runs)
    print(f"Test nats a point on {len(runs[0].test_scores)} {runs[0].data['data']} shapes, with two standard errors.")
    print(f"{'run':{width}}  minutes  likelihood   {'score':16}  {'behind the first':16}  behind the one above")
    for above, each in zip([runs[0], *runs], runs, strict=False):
        scores = (each.test_scores, runs[0].test_scores - each.test_scores, above.test_scores - each.test_scores)
        cells = "  ".join(f"{with_margin(column):16}" for column in scores)
        print(f"{each.folder!s:{width}}  {each.minutes:7.1f}  {each.likelihood:11}  {cells}".rstrip())


if __name__ == "__main__":
    run_command(run)
