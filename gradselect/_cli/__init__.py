"""The command ``gradselect select``.

Importing torch takes seconds, so the work is split by what it must import. Start with ``main``, which checks the flags
and examines the file, so that a mistake or a file past a limit is refused at once. Then ``run`` imports torch: it fits,
writes the files, and prints the result. It reads the file of ``--current`` with ``current``. Both speak to the user
through ``messages``.
"""
