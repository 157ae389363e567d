import errno
import subprocess
import sys
from pathlib import Path

import pytest

from histonote import InputError
from histonote.io.storage import atomic_path, atomic_text, find_files, prepare_folder, together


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
        "from histonote.io.storage import atomic_path\n"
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


def write_pair(folder, text, then=lambda: None):
    with together():
        for name in ("table", "evidence"):
            with together(), atomic_text(folder / name) as file:
                file.write(text)
        then()


def test_files_that_belong_together_are_replaced_together_or_not_at_all(tmp_path):
    write_pair(tmp_path, "earlier")

    with pytest.raises(ZeroDivisionError):
        write_pair(tmp_path, "new", then=lambda: 1 / 0)

    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier", "earlier"]


def test_ctrl_c_between_two_renames_still_leaves_a_whole_set(tmp_path, monkeypatch):
    write_pair(tmp_path, "earlier")

    def replace(source, target):
        monkeypatch.undo()
        source.replace(target)
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", replace)
    with pytest.raises(KeyboardInterrupt):
        write_pair(tmp_path, "new")

    assert [path.read_text() for path in tmp_path.iterdir()] == ["new", "new"]
