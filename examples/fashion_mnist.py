"""Train 784-256-128-100-10 on Fashion-MNIST (Zalando Research, MIT licence).

Usage: python examples/fashion_mnist.py [folder of the four .gz files]
Debian's and Ubuntu's package dataset-fashion-mnist puts them in the default folder.
"""

import gzip
import sys
import time
from pathlib import Path

import numpy as np

from fastffnn import Adam, Network

EPOCHS = 20
folder = Path(sys.argv[1] if len(sys.argv) > 1 else "/usr/share/datasets/fashion-mnist")
if not folder.is_dir():
    sys.exit(f"There is no folder {folder}.\n\n{__doc__}")


def read(part: str) -> tuple[np.ndarray, np.ndarray]:
    images = np.frombuffer(gzip.decompress((folder / f"{part}-images-idx3-ubyte.gz").read_bytes()), np.uint8, offset=16)
    labels = np.frombuffer(gzip.decompress((folder / f"{part}-labels-idx1-ubyte.gz").read_bytes()), np.uint8, offset=8)
    return images.reshape(-1, 784) / np.float32(255), labels


(X, y), (X_test, y_test) = read("train"), read("t10k")
net = Network([784, 256, 128, 100, 10], output="softmax", dropout=0.1, seed=0)
start = time.perf_counter()
net.fit(X, y, epochs=EPOCHS, batch_size=128, optimizer=Adam(lambda epoch: 0.001 * (1 - epoch / EPOCHS)))
print(f"{EPOCHS} epochs in {time.perf_counter() - start:.1f} s")
print(f"test accuracy: {(net.predict_classes(X_test) == y_test).mean():.2%}")
