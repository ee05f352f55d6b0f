"""Runs an experiment as a user does."""

from processes import Python


def run(name, folder, *flags):
    return Python("-m", f"experiments.{name}", *flags, cwd=folder).wait()


def output(name, folder, *flags):
    """What a successful run prints."""
    result = run(name, folder, *flags)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout
