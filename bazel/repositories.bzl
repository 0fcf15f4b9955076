"""The external repositories of the Bazel build."""

_DESCRIBE_PYTHON = """
import sys, sysconfig, tomllib
print(sysconfig.get_path("include"))
with open(sys.argv[1], "rb") as file:
    requirements = tomllib.load(file)["build-system"]["requires"]
print(*(name for name in requirements if not name.startswith("scikit")), sep="\\n")
"""

_HEADERS_BUILD = """
[
    cc_library(
        name = name,
        hdrs = glob([folder + "/**/*.h" for folder in folders]),
        includes = folders,
        visibility = ["//visibility:public"],
    )
    for name, folders in {
        "pybind11": ["python", "packages/pybind11/include"],
        "pjrt": ["packages/xla_plugins/xla_cpu_pjrt/include"],
    }.items()
]
"""

def _output_of(ctx, command):
    result = ctx.execute(command)
    if result.return_code != 0:
        fail("%s failed. PYTHON must name Python 3.11 or newer.\n%s" % (command[0], result.stderr))
    return result.stdout.splitlines()

def _python_headers(ctx):
    python = ctx.getenv("PYTHON", "python3")
    lines = _output_of(ctx, [python, "-c", _DESCRIBE_PYTHON, ctx.path(ctx.attr._project)])
    ctx.symlink(lines[0], "python")
    _output_of(ctx, [python, "-m", "pip", "install", "--no-deps", "--target=packages"] + lines[1:])
    ctx.file("BUILD.bazel", _HEADERS_BUILD)

python_headers = repository_rule(
    doc = "Python's headers, and those of the packages that pip builds the wheel with.",
    implementation = _python_headers,
    attrs = {"_project": attr.label(default = "//:pyproject.toml")},
)

def _native_rules(ctx):
    forwarded = ["def %s(**kwargs):\n    native.%s(**kwargs)\n" % (r, r) for r in ctx.attr.rules]
    ignored = ["def %s(**kwargs):\n    pass\n" % rule for rule in ctx.attr.ignored]
    ctx.file(ctx.attr.path, "\n".join(forwarded + ignored))
    ctx.file(ctx.path(ctx.attr.path).dirname.get_child("BUILD.bazel"))

native_rules = repository_rule(
    doc = "A rule set that forwards to Bazel's built-in rules.",
    implementation = _native_rules,
    attrs = {
        "path": attr.string(doc = "The file that defines the rules."),
        "rules": attr.string_list(doc = "Those that Bazel has built in."),
        "ignored": attr.string_list(doc = "Those whose targets this build never needs."),
    },
)
