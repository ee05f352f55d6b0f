"""The entry point of every Bazel test. It runs pytest on the arguments, and exits with pytest's status."""

import os
import sys

import pytest


def main() -> int:
    options = ["-p", "no:cacheprovider", f"--junitxml={os.environ['XML_OUTPUT_FILE']}"]
    test_filter = os.environ.get("TESTBRIDGE_TEST_ONLY")  # This is how Bazel passes --test_filter.
    if test_filter:
        options += ["-k", test_filter]
    status = pytest.main([*options, *sys.argv[1:]])
    # A folder may hold no quick test, no slow test, or none that the filter selects.
    return pytest.ExitCode.OK if status == pytest.ExitCode.NO_TESTS_COLLECTED else status


if __name__ == "__main__":
    sys.exit(main())
