"""The files that a killed writer leaves go with the next write, and those of a live one stay."""

import os
import subprocess
import sys

from gradselect._utils import archive
from gradselect._utils.archive import replacing

WRITER = """
import sys
from gradselect._utils.archive import replacing

with replacing(sys.argv[1]) as scratch:
    scratch.write_text("whole")
    print("writing", flush=True)
    input()
"""


def start_writer(path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writer = subprocess.Popen([sys.executable, "-c", WRITER, path], text=True, **pipes)
    assert writer.stdout.readline() == "writing\n"
    return writer


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_save_clears_up_after_a_killed_writer_and_leaves_a_live_one_alone(tmp_path):
    with start_writer(tmp_path / "live") as live, start_writer(tmp_path / "killed") as killed:
        killed.kill()
        killed.wait()
        assert len(list(tmp_path.glob(".*.part"))) == 2
        archive.write(tmp_path / "saved", "selector", {})
        assert len(list(tmp_path.glob(".*.part"))) == 1
        live.communicate("\n")
    assert names_in(tmp_path) == ["live", "saved"]
    assert (tmp_path / "live").read_text() == "whole"


def test_two_writers_in_one_process_leave_each_other_alone(tmp_path):
    with replacing(tmp_path / "file") as outer:
        outer.write_text("later")
        with replacing(tmp_path / "file") as inner:
            inner.write_text("sooner")
    assert names_in(tmp_path) == ["file"]
    assert (tmp_path / "file").read_text() == "later"


def test_a_scratch_file_without_a_lock_goes_once_it_is_old_and_other_files_stay(tmp_path):
    old = [f".{'a' * 32}.part", f".{'b' * 32}.lock"]
    recent = f".{'c' * 32}.part"
    foreign = [".download.part", "video.part"]
    for name in [*old, *foreign]:
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (0, 0))
    (tmp_path / recent).touch()
    archive.write(tmp_path / "saved", "selector", {})
    assert names_in(tmp_path) == sorted([recent, *foreign, "saved"])


def test_a_file_that_only_its_owner_could_read_stays_so_when_it_is_replaced(tmp_path):
    path = tmp_path / "private"
    path.touch(0o600)
    with replacing(path) as scratch:
        scratch.write_text("new")
        scratch.chmod(0o644)  # as the usual umask leaves it
    assert path.stat().st_mode & 0o777 == 0o600
