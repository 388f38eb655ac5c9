"""Runs the command, as ``python -m gradselect``."""

from gradselect._cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
