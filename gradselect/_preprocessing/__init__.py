"""From a data set to the numbers that a model is fitted on: its inputs and its target.

A fit passes through three steps here:

1. ``target_resolution`` settles what the target is. Each kind of target implements ``target.Target``, and the other
   ``target_*`` modules hold the kinds, or help to clean and recognise them.
2. ``training_rows`` leaves out the rows without a target or a weight, and merges the ``copies``.
3. ``encoding`` fits the ``encoder``, which turns columns into standardised inputs, with the help of ``scaling``,
   ``levels`` and ``moments``. The result is an ``encoded.EncodedData``.

Later steps also use ``splines`` (curves of an input), ``folds``, and ``roles`` (kept and grouped columns).
"""
