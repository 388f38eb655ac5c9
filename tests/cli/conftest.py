import json

import numpy as np
import pandas as pd
import pytest

from gradselect._cli.main import main


@pytest.fixture
def table(rng):
    frame = pd.DataFrame(
        {
            "área": rng.uniform(500, 3000, 120).round(2),
            "town": rng.choice(["Köln", "St. Louis, MO", "Évry"], 120),
            "depth": np.where(rng.random(120) < 0.2, np.nan, rng.normal(size=120).round(4)),
            "rooms": rng.integers(1, 6, 120),
            "sold": pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(900, size=120), "D"),
        }
    )
    price = frame["área"] + 1000 * (frame.town == "Köln") + (frame.sold - frame.sold.min()).dt.days
    return frame.assign(price=(price + 100 * rng.normal(size=120)).round(2))


@pytest.fixture
def run(capsys):
    """Run the command; return its exit code, standard output and standard error."""

    def command(*arguments):
        return main(["select", *map(str, arguments)]), *capsys.readouterr()

    return command


@pytest.fixture
def result(run):
    def of(path, *arguments):
        code, out, err = run(path, "--target", "price", "-k", 3, "--json", *arguments)
        assert code == 0, err
        return json.loads(out)

    return of
