"""Benchmarks: `benchmarks` follows fastffnn from commit to commit with asv, and `race` times it beside its peers."""
