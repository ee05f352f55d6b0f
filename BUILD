# Python and its packages come from the active environment; see docs/development.md.

load("//:bazel/pytest_targets.bzl", "pytest_targets")

py_library(
    name = "tfp_setflow",
    srcs = glob(["tfp_setflow/**/*.py"]),
    imports = ["."],
    visibility = ["//visibility:public"],
)

py_library(
    name = "experiment_support",
    srcs = glob(["experiments/support/*.py"]),
    deps = [":tfp_setflow"],
)

# One binary a file: experiments/modelnet.py is //:experiments/modelnet.
[
    py_binary(
        name = source.removesuffix(".py"),
        srcs = [source],
        deps = [":experiment_support"],
    )
    for source in glob(["experiments/*.py"])
]

TESTS = glob(["tests/**/test_*.py"])

# conftest.py, helper modules, stored fixtures, and the scripts and pages that tests run or read.
py_library(
    name = "test_support",
    testonly = True,
    srcs = glob(
        [
            "benchmarks/*.py",
            "experiments/*.py",
            "tests/**/*.py",
        ],
        exclude = TESTS,
    ),
    data = glob(
        [
            "*.md",
            "docs/**",
            "mkdocs.yml",
            "pyproject.toml",
            "setup.py",
            "tests/**",
        ],
        exclude = [
            "tests/**/*.py",
            "**/__pycache__/**",
        ],
    ),
    deps = [":experiment_support"],
)

# The files in tests/io/ are //:io_test and //:io_slow_test. Those directly in tests/ are //:top_test and its like.
pytest_targets(
    srcs = TESTS,
    deps = [":test_support"],
)
