"""Fit in several processes. Each holds its own rows, and all end with the same selector. Start it with this command.

torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/torchrun/shards.py
"""

import os

import numpy as np

from gradselect import GradientFeatureSelector

rank = int(os.environ["RANK"])  # torchrun numbers the processes from 0
rng = np.random.default_rng(rank)
X = rng.normal(size=(5000 * (1 + rank), 60))  # the processes needn't have equally many rows
y = X[:, 3] * X[:, 4] + 0.2 * X[:, 50] + rng.normal(size=len(X))

selector = GradientFeatureSelector(n_features=3, distributed=True, random_state=0).fit(X, y)
# The line is written in one piece, so that the processes' output doesn't mix.
print(f"Process {rank} keeps {selector.get_support(indices=True).tolist()}\n", end="")
