"""A temporary file of what was parsed, so that a later pass over a table needn't parse it again."""

import pickle
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

# A spool gives up beyond this size, since the folder for temporary files may be held in memory.
MAX_BYTES = 1 << 30


class Spool:
    """A list of items that is kept on disk. Add all items first, and then iterate over them as often as needed.

    It is only a cache, so it never fails: if the items are too large or there is no room, it gives up and frees its
    file. Only this process writes and reads that file, so the items can be pickled.

    Attributes
    ----------
    is_whole : bool
        Whether it holds every item that was added. If not, it must not be read.
    """

    def __init__(self) -> None:
        self._starts: list[int] = []  # where each item begins in the file
        try:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the spool)
        except OSError:
            self.is_whole = False
        else:
            self._close_file = weakref.finalize(self, self._file.close)
            self.is_whole = True

    def add(self, item: Any) -> None:
        """Append an item, unless the spool has given up."""
        if not self.is_whole:
            return
        try:
            self._starts.append(self._file.tell())
            pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
            self._file.flush()
            has_room = self._file.tell() <= MAX_BYTES
        except OSError:
            has_room = False
        if not has_room:
            self._give_up()

    def __iter__(self) -> Iterator[Any]:
        """Yield the items in order. Each is sought anew, so that two passes can run side by side."""
        for start in self._starts:
            self._file.seek(start)
            yield pickle.load(self._file)

    def _give_up(self) -> None:
        self.is_whole = False
        with suppress(OSError):  # Closing tries a failed write again.
            self._close_file()
