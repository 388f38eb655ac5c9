"""Reading tables from files and streams, and writing some of their columns back.

For the library, start with ``loading.read_dataset``, which ``fit`` calls. It takes a table in memory, or one of the
``streams``: a torch data set, or the files that ``parquet`` reads. The objects of other libraries, such as a DuckDB
relation, each have a module that ``sources`` lists. ``spool`` turns those that should run only once into a stream.

For the command, start with ``formats.examine``, the first of three steps. ``options`` holds what its flags say.

1. ``examine`` tells the format and enforces the limits. CSV (``delimited``) and Excel (``excel``) become a ``grid`` of
   text, in which ``layout`` finds the rows of data. This step never imports torch, so a file that is past a limit is
   refused at once.
2. ``grid_input.input_from`` opens the result as one of the ``input_files``, which are streams that ``fit`` can read.
3. ``outputs.writer_for`` writes the kept columns. Text that goes to a typed format gets its type from ``exact_types``.
"""
