"""The command ``gradselect select``.

Importing torch takes seconds, so the work is split by what it must import. ``main`` parses the flags, and needs nothing
heavy. ``select`` checks them and examines the file, so that a mistake or a file past a limit is refused at once. Only
``run`` imports torch: it fits, writes the files, and prints what ``output`` formats.
"""
