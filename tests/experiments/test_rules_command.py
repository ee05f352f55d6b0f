import json

import pytest
from processes import Python


@pytest.mark.slow
def test_the_rules_of_one_half_hold_in_the_other(tmp_path):
    flags = ["--output_dir=.", "--splits=1", "--rows=10000", "--columns=20"]
    result = Python("-m", "experiments.rules", *flags, cwd=tmp_path).wait()
    assert result.returncode == 0, result.stderr
    halves, known, time = (json.loads((tmp_path / f"{name}.json").read_text()) for name in ("halves", "known", "time"))
    holding, _, found, *_ = halves["all tables"].split()
    assert int(holding) >= 0.95 * int(found) > 100
    assert [case["missed"] for case in known.values()] == [[]] * 5
    assert all(text.endswith("8 rules found of 8 planted; missed: []") for text in time.values())
