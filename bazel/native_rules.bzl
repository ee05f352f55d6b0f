"""A repository whose defs.bzl re-exports rules that are built into Bazel 6."""

_MACRO = "def {0}(**kwargs):\n    native.{0}(**kwargs)\n"

def _native_rules_impl(ctx):
    package = ctx.attr.package
    ctx.file(package + "/BUILD")
    ctx.file(package + "/defs.bzl", "".join([_MACRO.format(rule) for rule in ctx.attr.rules]))

native_rules = repository_rule(
    implementation = _native_rules_impl,
    attrs = {
        "package": attr.string(mandatory = True),
        "rules": attr.string_list(mandatory = True),
    },
)
