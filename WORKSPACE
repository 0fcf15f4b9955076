workspace(name = "libnpu")

load("//bazel:repositories.bzl", "native_rules", "python_headers")

python_headers(name = "python_headers")

# Bazel's own tools load these. Defining them here means that the build downloads no rule sets.
native_rules(
    name = "rules_cc",
    path = "cc/defs.bzl",
    rules = [
        "cc_binary",
        "cc_library",
        "cc_test",
        "cc_toolchain",
        "cc_toolchain_suite",
    ],
)

native_rules(
    name = "rules_python",
    path = "python/defs.bzl",
    rules = [
        "py_binary",
        "py_library",
        "py_test",
    ],
)

native_rules(
    name = "bazel_skylib",
    path = "bzl_library.bzl",
    ignored = ["bzl_library"],
)
