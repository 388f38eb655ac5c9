"""Each process holds its own rows, and all end with the same selector.

torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/torchrun/shards.py
"""

import os

import numpy as np

from gradselect import GradientFeatureSelector

rank = int(os.environ["RANK"])
rng = np.random.default_rng(rank)
X = rng.normal(size=(5000 * (1 + rank), 60))  # shards needn't be equal
y = X[:, 3] * X[:, 4] + 0.2 * X[:, 50] + rng.normal(size=len(X))

selector = GradientFeatureSelector(3, distributed=True, random_state=0).fit(X, y)
print(f"Process {rank} keeps {selector.get_support(indices=True).tolist()}\n", end="")
