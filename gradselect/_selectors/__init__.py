"""The three scikit-learn selectors, and the code that runs the user's own estimators for them.

Start at ``GradientFeatureSelector.fit`` in ``selector``, and go on to ``fitting``, which takes the method's steps.

One fit:

- ``arguments`` checks the arguments, and ``fitting`` ranks the columns.
- ``result`` holds what the fit found, ``summary`` describes each column, and ``leaks`` warns of those that give the
  target away.
- ``identity`` tells whether two fits are the same, as a checkpoint must know.

A fitted selector:

- ``transform`` cuts a table down to the kept columns, and ``partial_fit`` adds more rows.
- ``saving`` writes the selector to a file, and ``loading`` reads it.

``fdr_selector`` and ``cv_selector`` are *wrappers*: each fits a ``GradientFeatureSelector``, and then decides in its
own way what to keep. The CV selector shares four modules with ``evaluate`` and ``run_trial``:

- ``cross_validation`` reads the rows once, makes the folds, and loops over them.
- ``narrowing`` gives the user's model only the kept columns.
- ``scoring`` fits that model on a fold and scores it, and ``routing`` passes it the weights and groups.
"""
