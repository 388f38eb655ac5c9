"""The data set: checking what the user passed, reading its text, and finding how its rows depend on each other.

- ``raw`` holds the arguments of a fit as they were given. ``validation`` turns them into the ``Dataset`` of
  ``dataset``, with the help of ``frames``, ``per_row``, ``values`` and ``target_copy``.
- The ``text_*`` modules read text as numbers and dates; begin with ``text_cells``. ``readings`` records how a column
  was read, and ``spellings`` finds labels that were typed in several ways.
- ``dependence_search`` finds subjects and an order in time, with ``preview``, ``subject_keys``, ``lookalikes`` and
  ``smote``. ``dependence`` and ``bands`` say what follows from them.
- ``source`` reads a table a block at a time, and ``reservoir`` samples a stream that is too large for memory.
"""
