workspace(name = "setflow")

load("//:bazel/native_rules.bzl", "native_rules")

# Bazel's own toolchain files load these two repositories even in a pure Python build. Pointing them at the built-in
# rules means that nothing is downloaded.
native_rules(
    name = "rules_cc",
    package = "cc",
    rules = [
        "cc_binary",
        "cc_library",
        "cc_toolchain",
        "cc_toolchain_suite",
    ],
)

native_rules(
    name = "rules_java",
    package = "java",
    rules = [
        "java_import",
        "java_runtime",
    ],
)
