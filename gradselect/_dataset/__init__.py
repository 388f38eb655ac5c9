"""The data set: checking what the user passed, reading its text, and finding how its rows depend on each other.

Start with ``dataset``, whose ``Dataset`` the rest of gradselect works on, and then ``validation``, which makes one.

- ``frames`` converts a frame's columns, and ``per_row`` the target, weights, subjects and times. For single values they
  call ``values`` and ``labels``.
- Text becomes numbers or dates in four steps. ``text_cells`` finds what each cell can mean, through ``text_numbers``
  and ``text_dates``. ``text_parsing`` does that for a block of rows, and ``text_tally`` counts the meanings by column.
  ``text_columns`` then decides how each column is read. ``text_arrays`` takes these steps for text in memory.
- ``dependence_search`` finds subjects and an order in time, with ``subjects`` and ``smote``, which look at a
  ``preview`` of the rows. ``lines`` has the geometry for ``smote``. ``dependence`` says what follows from them.
- ``source`` reads a table a block at a time, and ``reservoir`` samples a stream that is too large for memory.
"""
