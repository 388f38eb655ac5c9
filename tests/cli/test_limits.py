"""A file past a limit is refused with its cause, before torch is imported."""

import gzip
import json
import subprocess
import sys

import pytest

from tests.cli.test_reading import write

PROGRAM = """
import json, sys
from gradselect._cli.main import main
codes = [main(["select", path, "--target", "price"]) for path in sys.argv[1:]]
print(json.dumps([codes, "torch" in sys.modules]))
"""


@pytest.mark.slow
def test_a_file_past_a_limit_is_refused_without_torch(tmp_path):
    long_cell = "a" * 140_000
    causes = {
        "line of more than 64 MiB": gzip.compress(b"0," * (34 << 20), 1),
        "columns, and the limit is 2,000,000": gzip.compress(b"a," * 2_000_000 + b"price\n", 1),
        "Line 3 has a cell of more than 131,072 characters": f"x,price\na,1\n{long_cell},2\n",
        "Line 20002 has a cell of more than 131,072": "x,price\n" + "a,1\n" * 20_000 + f"{long_cell},2\n",
        "Line 2 has a cell of more than 131,072": 'x,price\n"' + "word\n" * 30_000 + '",2\n',
        "columns, and the limit is 20,000,000": "1 1:1\n0 2000000000:1\n",
    }
    paths = [write(tmp_path / f"{number}.txt", content) for number, content in enumerate(causes.values())]
    done = subprocess.run([sys.executable, "-c", PROGRAM, *paths], capture_output=True, text=True, check=True)
    assert json.loads(done.stdout) == [[1] * len(causes), False]
    for cause, message in zip(causes, done.stderr.splitlines(), strict=True):
        assert cause in message
        assert "quote" not in message
