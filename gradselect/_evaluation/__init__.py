"""Judging a selector by refitting it on parts of the rows: ``evaluate`` with its report, and ``stability``.

Start at ``evaluate``, and go on to ``_compare_in_fold`` in ``comparison``, which is all that happens in one fold.

- ``choices`` lets the selector and its rivals choose columns on the fold's training rows.
- ``models`` fits a model on each choice, and scores it on the test rows.
- ``comparison`` gathers those scores over the folds, and says in words how they differ.
- ``report`` makes the HTML page. ``effects`` gives it each column's picture, and any changes of sign.

``stability`` stands apart from these. It fits no model, and only counts how often each column is kept.
"""
