"""Timings of pydet beside its peers. See docs/benchmarks.md."""
