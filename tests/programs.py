"""Running a snippet in a process of its own."""

import os
import subprocess
import sys
import textwrap

# `train()` is large enough to use threads, and gives a digest of the result.
PRELUDE = """
import hashlib, os, sys
import numpy as np
import fastffnn

X = np.random.default_rng(0).random((2048, 96), np.float32)
y = np.arange(2048) % 4

def new():
    return fastffnn.Network([96, 128, 4], output="softmax", seed=0)

def train(threads=None):
    net = new()
    net.fit(X, y, epochs=2, batch_size=256, threads=threads)
    return hashlib.sha256(net.predict(X, threads=threads).tobytes()).hexdigest()

def used_threads():
    from fastffnn_kernels import launch
    return launch._team.cache_info().currsize > 0
"""


def start(source, folder, name="program.py", **environment):
    path = folder / name
    path.write_text(PRELUDE + textwrap.dedent(source))
    settings = {**os.environ, **{key: str(value) for key, value in environment.items()}}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, path], env=settings, text=True, cwd=folder, **pipes)


def finish(process):
    try:
        output, errors = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == 0, f"exit status {process.returncode}\n{output}\n{errors}"
    return output.strip()


def run(source, folder, **environment):
    return finish(start(source, folder, **environment))
