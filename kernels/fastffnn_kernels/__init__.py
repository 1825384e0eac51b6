"""The hot loops of fastffnn. Importing this package, `expression`, `tracing` or `rules` does not import Numba."""
