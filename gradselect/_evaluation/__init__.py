"""Judging a selector by refitting it on parts of the rows: ``evaluate`` with its report, and ``stability``.

Start at ``evaluate``, and go on to ``_compare_in_fold`` in ``comparison``, which is all that happens in one fold.

- ``choices`` lets the selector and its rivals choose columns on the fold's training rows.
- ``models`` fits a model on each choice, and scores it on the test rows.
- ``comparison`` gathers those scores over the folds, and says in words how they differ.
- ``report`` makes the HTML page. ``verdict`` words its opening, ``column_rows`` and ``pictures`` show what the selector
  says of each column, ``sign_changes`` finds effects that turn, and ``remarks`` keeps dropped columns' cells out.

``stability`` stands apart from these. It fits no model, and only counts how often each column is kept.
"""
