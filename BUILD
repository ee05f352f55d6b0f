# Python and its packages come from the active environment; see docs/development.md.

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
    data = ["pyproject.toml"] + glob(
        [
            "*.md",
            "docs/**",
            "tests/**",
        ],
        exclude = [
            "**/*.py",
            "**/__pycache__/**",
        ],
    ),
    deps = [":experiment_support"],
)

# One test a file: tests/data/test_protocol.py is //:tests/data/test_protocol.
[
    py_test(
        name = source.removesuffix(".py"),
        timeout = "long",
        srcs = [
            "bazel/run_pytest.py",
            source,
        ],
        args = [source],
        main = "bazel/run_pytest.py",
        deps = [":test_support"],
    )
    for source in TESTS
]
