"""Tests of which columns are real, at a stated false discovery rate. docs/discoveries.md describes them for users.

``GradientFeatureSelectorFDR`` goes through these modules in order:

1. ``study`` holds the rows that are tested, and ``target_readings`` says in which ways their target is read.
2. ``covariates`` finds what every test is adjusted for, with the help of ``batches`` and ``projection``.
3. ``features`` turns each gate (a column, or a feature group) into a few orthonormal vectors.
4. One of two questions is answered:

   - ``relevant``: is a gate related to the target at all? Its permutation test is in ``score_tests``. ``row_totals``
     checks whether the discoveries merely follow a row total.
   - ``necessary``: does a gate add to all the others? ``stepwise`` builds a model from the terms in ``model_space``,
     with the tests in ``term_tests``. Where gates are collinear, ``posterior`` and ``gibbs`` draw other plausible
     models, from which ``credible_sets`` finds the gates that can't be told apart.

Throughout, a *vector* has one value for each row, and the rows are the last axis: ``(..., rows)``, in float32 on the
CPU. Norms and inner products are weighted, ``<a, b> = sum(weights * a * b)``, unless a comment says otherwise. The
encoded target has one or more *outputs*, such as the indicators of its classes.
"""
