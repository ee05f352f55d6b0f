import io
import shlex

import pandas as pd
import pytest

from tfp_setflow.cli.setflow import main


@pytest.fixture
def setflow(capsys, folder, monkeypatch, load_once):
    """Runs a command line in the module's folder, and returns the table that it printed, or else the text."""
    monkeypatch.chdir(folder)

    def run(line):
        main(shlex.split(line))
        text = capsys.readouterr().out
        return pd.read_csv(io.StringIO(text), dtype={"set": str}) if "\r\n" in text else text

    return run
