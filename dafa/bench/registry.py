"""The benchmarks by name. `dafa.bench.<name>.run(setup)` yields a benchmark's results."""

BENCHMARKS = {
    "startup": "`dafa --help` and `import dafa`",
}
