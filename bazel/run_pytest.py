"""The entry point of every Bazel test: runs pytest on the arguments and exits with its status."""

import os
import sys

import pytest

if __name__ == "__main__":
    options = ["-p", "no:cacheprovider", f"--junitxml={os.environ['XML_OUTPUT_FILE']}"]
    if expression := os.environ.get("TESTBRIDGE_TEST_ONLY"):  # bazel test --test_filter
        options += ["-k", expression]
    sys.exit(pytest.main([*options, *sys.argv[1:]]))
