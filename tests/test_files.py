import errno
import subprocess
import sys

import pytest

from histonote import InputError
from histonote.files import atomic_path, atomic_text, find_files, prepare_folder


def test_a_full_disk_leaves_the_earlier_file_and_no_other(tmp_path):
    (tmp_path / "a").write_text("earlier")

    def write():
        with atomic_text(tmp_path / "a") as file:
            file.write("half")
            raise OSError(errno.ENOSPC, "")

    with pytest.raises(InputError, match="No space left"):
        write()
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "earlier"}


def test_folders_are_searched_once_without_hidden_files(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/loop").symlink_to(tmp_path)
    for name in ("b.TXT", "sub/a.txt", "._b.txt", "~$b.txt", "c.png"):
        (tmp_path / name).touch()

    found = find_files([tmp_path, tmp_path / "b.TXT"], [".txt"])

    assert found == [tmp_path / "b.TXT", tmp_path / "sub/a.txt"]


def test_an_error_is_one_line_whatever_the_files_name():
    assert (
        str(InputError("a\nb\x1b.svs", "is empty", "copy it"))
        == r"a\nb\x1b.svs: is empty; copy it."
    )


def test_a_private_file_behind_a_link_stays_private_and_linked(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")

    with atomic_text(tmp_path / "link") as file:
        file.write("new")

    real = tmp_path / "real"
    assert (real.read_text(), real.stat().st_mode & 0o777) == ("new", 0o600)


def test_a_killed_writers_file_is_cleared_and_a_live_ones_is_kept(tmp_path):
    script = (
        "import os, pathlib, sys\n"
        "from histonote.files import atomic_path\n"
        "with atomic_path(pathlib.Path(sys.argv[1])) as path:\n"
        "    path.write_text('half')\n"
        "    os._exit(9)\n"
    )
    with atomic_path(tmp_path / "live.txt") as live:
        live.write_text("whole")
        subprocess.run([sys.executable, "-c", script, tmp_path / "dead.txt"], check=False)
        assert len(list(tmp_path.iterdir())) == 2

        prepare_folder(tmp_path)

    assert [path.read_text() for path in tmp_path.iterdir()] == ["whole"]
