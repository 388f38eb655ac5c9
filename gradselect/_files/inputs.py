"""Opening a file of any format as a stream of rows."""

from argparse import Namespace

from gradselect._files.base import InputFile
from gradselect._files.formats import Contents, examine
from gradselect._files.grid import Grid
from gradselect._files.grid_input import GridInput
from gradselect._files.parquet_input import ParquetInput
from gradselect._files.svmlight_input import SvmlightInput


def open_input(options: Namespace) -> InputFile:
    """Examine the file that the options name, and open it."""
    return input_from(examine(options), options)


def input_from(contents: Contents, options: Namespace) -> InputFile:
    """Open a file that has been examined."""
    if contents is None:
        return ParquetInput(options)
    if isinstance(contents, Grid):
        return GridInput(contents, options)
    return SvmlightInput(contents, options)
