"""Time fastffnn beside its peers, and against its own limits: `python -m asv_benchmarks.race --help`."""
