import subprocess
import sys
from pathlib import Path


def test_the_plain_model_computes_our_loss():
    """The benchmark stops if the two disagree."""
    flags = ["--presets=default", "--shapes=1x140", "--repeats=1"]
    command = [sys.executable, "-m", "benchmarks.training_step", *flags]
    result = subprocess.run(command, cwd=Path(__file__).resolve().parents[1], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "plain" in result.stdout
