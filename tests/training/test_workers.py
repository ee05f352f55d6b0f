"""Two real worker processes on loopback."""

import json
import socket
import time

import numpy as np
import pandas as pd
import pytest
import worker
from processes import Python

import tfp_setflow as sf
from tfp_setflow.training import cluster


@pytest.fixture
def launch(tmp_path):
    started = []

    def launch(*arguments):
        with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
            addresses = [f"127.0.0.1:{each.getsockname()[1]}" for each in (first, second)]
        for index in range(2):
            config = json.dumps({"cluster": {"worker": addresses}, "task": {"type": "worker", "index": index}})
            started.append(Python(*arguments, cwd=tmp_path, env={"TF_CONFIG": config}))
        return started[-2:]

    yield launch
    for process in started:
        process.kill()


def finished(processes):
    results = [process.wait() for process in processes]
    assert [each.returncode for each in results] == [0, 0], [each.stderr[-3000:] for each in results]
    return results


def outputs(processes):
    return [each.stdout for each in finished(processes)]


def assert_same_weights(first, second, tolerance):
    for one, other in zip(first.get_weights(), second.get_weights(), strict=True):
        np.testing.assert_allclose(one, other, atol=tolerance)


@pytest.mark.slow
def test_a_job_that_loses_a_worker_resumes_and_ends_where_one_process_does(launch, tmp_path):
    chief, second = (each.wait() for each in launch(worker.__file__, "job", 120))
    assert (second.returncode, chief.returncode != 0) == (-9, True)
    assert "lost a worker" in chief.stderr

    chiefs, seconds = outputs(launch(worker.__file__, "job"))
    assert "Resuming from step 120" in chiefs
    assert "wrote model.keras" in chiefs
    assert "wrote" not in seconds
    assert len(list((tmp_path / "job" / "logs").iterdir())) == 2, "one file for each start of the chief"
    assert_same_weights(sf.load(tmp_path / "job" / "model.keras"), worker.train(tmp_path / "alone"), 1e-4)

    shards = [json.loads(each.splitlines()[0]) for each in (chiefs, seconds)]
    assert sorted(shards[0]["seen"] + shards[1]["seen"]) == list(range(23))
    assert min(len(each["seen"]) for each in shards) > 8
    assert shards[0]["loss"] == shards[1]["loss"]
    assert shards[0]["best_step"] == shards[1]["best_step"] > 0
    assert shards[0]["best_score"] > -0.4, "the untrained model has -1.31, and the truth about -0.22"
    assert shards[0]["weights"] == shards[1]["weights"]
    assert not (tmp_path / "own.npz").exists()


@pytest.mark.slow
def test_an_experiment_gives_what_one_process_does(launch, tmp_path):
    arguments = "-m", "experiments.correlated", "--preset=sorted", "--max_steps=20", "--max_minutes=10"
    chiefs, seconds = outputs(launch(*arguments, "--output_dir=two"))
    assert ("Wrote model.keras" in chiefs, seconds) == (True, "")
    assert Python(*arguments, "--output_dir=one", cwd=tmp_path).wait().returncode == 0
    one, two = (json.loads((tmp_path / name / "metrics.json").read_text())["gap"] for name in ("one", "two"))
    assert two == pytest.approx(one, abs=1e-3)


@pytest.mark.slow
def test_setflow_fit_resumes_on_two_workers_and_gives_what_one_process_does(launch, tmp_path, make_sets):
    sets = make_sets(range(5, 45))
    table = pd.DataFrame(np.concatenate(sets), columns=["u", "v"])
    table.assign(name=np.repeat(np.arange(40), range(5, 45))).to_csv(tmp_path / "rows.csv", index=False)
    arguments = "-m", "tfp_setflow.cli.setflow", "fit", "rows.csv", "--set_column=name", "--folds=2", "--max_steps=200"
    chief, second = launch(*arguments, "--output=two.keras")
    while not (tmp_path / ".two_checkpoint.npz").exists() and chief.is_alive():
        time.sleep(0.05)
    second.kill()
    assert "lost a worker" in chief.wait().stderr

    chief, second = finished(launch(*arguments, "--output=two.keras"))
    assert ("own columns: Resuming from step 10" in chief.stderr, "Wrote two.keras" in chief.stdout) == (True, True)
    assert (second.stdout, second.stderr) == ("", "")
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "rows.csv",
        "two.keras",
        "two_pairs.png",
        "two_report.png",
    ]
    assert Python(*arguments, "--output=one.keras", cwd=tmp_path).wait().returncode == 0
    one, two = (sf.load(tmp_path / f"{name}.keras").score_samples(sets) for name in ("one", "two"))
    np.testing.assert_allclose(two, one, atol=0.1)


@pytest.mark.parametrize(
    ("task", "is_chief"),
    [
        ({"type": "chief", "index": 0}, True),
        ({"type": "worker", "index": 0}, False),
        ({"type": "evaluator", "index": 0}, False),
        ({"type": "ps", "index": 0}, None),
    ],
)
def test_tf_config_names_the_chief(monkeypatch, task, is_chief):
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": {"chief": ["a:1"], "worker": ["b:1"]}, "task": task}))
    if is_chief is None:
        with pytest.raises(ValueError, match=r"TF_CONFIG is .* but must name a chief or a worker"):
            cluster.is_chief()
    else:
        assert cluster.is_chief() == is_chief


@pytest.mark.parametrize("job", ["master", "ps"])
def test_an_unknown_job_is_refused_by_every_task(monkeypatch, job):
    for own in (job, "worker"):
        config = {"cluster": {job: ["a:1"], "worker": ["b:1"]}, "task": {"type": own, "index": 0}}
        monkeypatch.setenv("TF_CONFIG", json.dumps(config))
        with pytest.raises(ValueError, match=f"has the job '{job}'"):
            cluster.is_chief()


def test_an_evaluator_ends_quietly(tmp_path):
    config = {"cluster": {"worker": ["127.0.0.1:1", "127.0.0.1:2"]}, "task": {"type": "evaluator", "index": 0}}
    arguments = "-m", "tfp_setflow.cli.setflow", "fit", "absent.csv", "--output=m.keras"
    result = Python(*arguments, cwd=tmp_path, env={"TF_CONFIG": json.dumps(config)}).wait()
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
