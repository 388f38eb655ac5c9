"""From a data set to the numbers that a model is fitted on: its inputs and its target.

A fit passes through three steps here:

1. ``target_resolution`` settles what the target is. It first has the cells mended by ``target_cleaning``, with the help
   of ``target_placeholders``. Then it chooses a kind of ``target.Target``: numbers, which are in ``target`` itself, or
   one from ``target_classes``, ``target_survival`` or ``target_unsupervised``.
2. ``training_rows`` leaves out the rows without a target or a weight, and merges the copies.
3. The columns become standardised inputs. ``encoder`` defines the object that does this, from the parts in
   ``column_transforms``. ``encoding`` fits it, and ``encoded`` joins it to the rows, as the ``EncodedData`` that all
   models read.

``pairing`` prepares the columns of a paired design, and ``target_gaps`` fills in what is missing of several targets.

Later steps also use ``splines`` (curves of an input), ``folds``, and ``roles`` (kept and grouped columns).
"""
