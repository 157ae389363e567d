import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from histonote import InputError
from histonote.io.storage import (
    as_paths,
    as_private_as,
    atomic_path,
    atomic_text,
    check_replaceable,
    find_files,
    prepare_folder,
    together,
)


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
        assert len(list(tmp_path.glob("*.tmp"))) == 2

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


@pytest.mark.parametrize(
    ("folder", "file", "written"),
    [(0o755, 0o644, 0o644), (0o755, 0o600, 0o600), (0o755, 0o640, 0o640), (0o700, 0o644, 0o600)],
)
@pytest.mark.parametrize("given", ["in", "in/reports.csv"])
def test_an_output_is_as_private_as_its_inputs(tmp_path, given, folder, file, written):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/reports.csv").touch()
    (tmp_path / "in/reports.csv").chmod(file)
    (tmp_path / "in").chmod(folder)
    (tmp_path / "out.csv").touch()
    (tmp_path / "out.csv").chmod(0o644)

    with as_private_as([None, [tmp_path / given]]), atomic_path(tmp_path / "out.csv") as temporary:
        assert temporary.stat().st_mode & 0o777 == written
        prepare_folder(tmp_path / "new")

    assert (tmp_path / "out.csv").stat().st_mode & 0o777 == written
    assert written & 0o004 or not (tmp_path / "new").stat().st_mode & 0o007


def test_a_group_that_cannot_read_the_input_cannot_read_the_output(tmp_path, monkeypatch):
    source = tmp_path / "reports.csv"
    source.touch(0o640)
    real = Path.stat

    def in_another_group(path, **options):
        status = real(path, **options)
        return os.stat_result((*status[:5], 4321, *status[6:])) if path == source else status

    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(Path, "stat", in_another_group)
    monkeypatch.setattr(os, "chown", refuse)
    with as_private_as(source), atomic_text(tmp_path / "out.csv"):
        pass

    assert (tmp_path / "out.csv").stat().st_mode & 0o777 == 0o600


def test_only_an_earlier_output_may_be_replaced(tmp_path):
    for name, text in {"ours": "slide_id,a\n", "empty": "", "theirs": "name,slide_id,"}.items():
        (tmp_path / name).write_text(text)

    for name in ("ours", "empty", "absent"):
        check_replaceable(tmp_path / name, "slide_id,")
    with pytest.raises(InputError, match="theirs"):
        check_replaceable(tmp_path / "theirs", "slide_id,")


@pytest.mark.parametrize(
    "text", ["Mrs Secret has a tumour.", "Secret\nx.txt", "Secret: 2/12 nodes", "secret" * 999]
)
def test_a_text_given_as_a_path_is_never_quoted(text):
    with pytest.raises(InputError) as caught:
        as_paths(["my notes.csv", "/no such/folder", text])

    assert caught.value.source == f"a text of {len(text):,} characters"
