"""Tests of which columns are real, at a stated false discovery rate. docs/discoveries.md describes them for users.

``GradientFeatureSelectorFDR`` goes through these modules in order:

1. ``study`` holds the rows that are tested.
2. ``covariates`` finds what every test is adjusted for.
3. ``features`` turns each gate (a column, or a feature group) into a few orthonormal vectors.
4. One of two questions is answered:

   - ``relevant``: is a gate related to the target at all? Its permutation test is in ``score_tests``. ``row_totals``
     checks whether the discoveries merely follow a row total.
   - ``necessary``: does a gate add to all the others? ``stepwise`` builds a model from the terms in ``model_space``.
     Where gates are collinear, ``posterior`` and ``gibbs`` draw other plausible models, which show the gates that
     can't be told apart.

5. ``findings`` turns the p-values into q-values. Some targets go through the steps twice, and it merges the results.

Throughout, a *vector* has one value for each row, and the rows are the last axis: ``(..., rows)``, in float32 on the
CPU. Norms and inner products are weighted, ``<a, b> = sum(weights * a * b)``, unless a comment says otherwise. The
encoded target has one or more *outputs*, such as the indicators of its classes.
"""
