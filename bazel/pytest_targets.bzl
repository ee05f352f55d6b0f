"""Makes the test targets. A target pays for importing TensorFlow, so each runs a whole folder of tests."""

_RUNNER = "bazel/run_pytest.py"

# Targets run side by side, each on one core, where idle threads would only spin.
_ONE_THREAD = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "TF_NUM_INTRAOP_THREADS": "1",
}

def pytest_targets(srcs, deps):
    """Makes <folder>_test and <folder>_slow_test for each folder in tests/, and the suite slow_tests.

    Args:
      srcs: The test files.
      deps: What every test needs.
    """
    folders = {}
    for source in srcs:
        parts = source.split("/")
        folder = parts[1] if len(parts) > 2 else "top"
        folders.setdefault(folder, []).append(source)

    for folder, sources in folders.items():
        _pytest(folder + "_test", sources, deps, options = [], tags = [])
        _pytest(folder + "_slow_test", sources, deps, options = ["-m", "slow"], tags = ["manual"])

    native.test_suite(
        name = "slow_tests",
        tags = ["manual"],
        tests = [folder + "_slow_test" for folder in folders],
    )

def _pytest(name, sources, deps, options, tags):
    native.py_test(
        name = name,
        timeout = "eternal",
        srcs = [_RUNNER] + sources,
        args = options + sources,
        env = _ONE_THREAD,
        main = _RUNNER,
        tags = tags,
        deps = deps,
    )
