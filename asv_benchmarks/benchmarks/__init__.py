"""The asv suite (`bench_*`) and the set-up that it shares with the race (the other modules).

asv imports every module here in every benchmark's process. So fastffnn and the optional libraries are imported where
they are used: they then cost the other benchmarks no memory, and Numba reads its settings as late as possible.
"""
