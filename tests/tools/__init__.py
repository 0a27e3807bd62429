"""Programs with a command of their own in ./dev: benchmarks, fuzzers and other long checks."""
