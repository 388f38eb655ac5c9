"""Reading tables from files and streams, and writing some of their columns back.

There are two ways in. The library's ``fit`` calls ``loading.read_dataset``, which takes a table in memory, a torch data
set (``streams``) or Parquet (``parquet``). The command reads a file in three steps:

1. ``formats.examine`` tells the format and enforces the limits. CSV (``delimited``) and Excel (``excel``) become a
   ``Grid`` of text, in which ``layout`` and ``totals`` find the rows of data. This step never imports torch, so a file
   that is past a limit is refused at once.
2. ``grid_input.input_from`` opens the result as an ``InputFile``, which is a stream that ``fit`` can read.
3. ``outputs.writer_for`` writes the kept columns.
"""
