"""Training the gates, which propose the candidate columns.

A *gate* is a learned weight in front of a column or feature group, and its value is its *width*. A *run* trains all
gates together with a model, and drops the narrowest until one is left. The reverse of that order is the ranking.

Start at ``training.train_gates``. The modules fall into five groups:

- Before a run: ``settings``, ``preparation`` and ``univariate``.
- The models: ``model`` says what one must do; ``gaussian_process``, ``rowwise`` and ``networks`` hold the four.
- A run: ``training`` puts a ``run`` together from ``gates``, ``batches`` and a model, and its result is a ``ranking``.
- The loop: ``trainer``, with ``statistics``, ``callbacks`` and ``checkpoint``. The regression's passes over all rows
  go through it too.
- Differential privacy: ``privacy`` plans the noise, and ``private_ranking`` takes the place of ``train_gates``.
"""
