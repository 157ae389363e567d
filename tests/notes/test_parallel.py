import functools
import itertools
import operator
import os
import subprocess
import sys
import time

import psutil
import pytest

import histonote
from histonote.notes import detect
from histonote.notes.formats import Note
from histonote.notes.parallel import map_batches

IDS = functools.partial(map, operator.attrgetter("id"))  # picklable without importing this module


def endless():
    return (Note(str(number), "Plan: rest") for number in itertools.count())


def workers_of(parent):
    alive = [each for each in parent.children() if each.status() != psutil.STATUS_ZOMBIE]
    return [each for each in alive if "LokyProcess" in " ".join(each.cmdline())]


def test_order_is_kept_few_notes_are_read_ahead_and_no_worker_is_left():
    notes, before = endless(), workers_of(psutil.Process())
    results = map_batches(IDS, notes, workers=3)

    first = [result for _, result in itertools.islice(results, 5000)]
    started = len(workers_of(psutil.Process())) - len(before)
    results.close()

    assert first == [str(number) for number in range(5000)]
    assert int(next(notes).id) < 8500
    assert (started, workers_of(psutil.Process())) == (2, before)


def in_a_child(work):
    caller = os.getpid()
    return lambda batch: batch if os.getpid() == caller else work(batch)


def test_the_caller_works_while_its_child_is_busy(tmp_path):
    caller, signal = os.getpid(), tmp_path / "the caller has worked"

    def work(batch):
        if os.getpid() == caller:
            signal.touch()
        while not signal.exists():
            time.sleep(0.01)
        return [(note.id, os.getpid()) for note in batch]

    results = map_batches(work, itertools.islice(endless(), 3000), workers=2)
    ids, processes = zip(*(result for _, result in results), strict=True)

    assert ids == tuple(map(str, range(3000)))
    assert len(set(processes) - {caller}) == 1
    assert caller in processes


def test_a_workers_error_is_raised_in_the_caller():
    with pytest.raises(TypeError, match="unsupported operand"):
        list(map_batches(in_a_child(sum), endless(), workers=2))


def test_a_worker_that_dies_is_a_clear_error():
    with pytest.raises(histonote.HistonoteError, match="ended early"):
        list(map_batches(in_a_child(lambda batch: os._exit(1)), endless(), workers=2))


def test_workers_end_when_their_parent_is_killed(tmp_path):
    (tmp_path / "n.csv").write_text("id,text\n" + "a,Plan: rest\n" * 3000)
    script = "import histonote; notes = histonote.sections('n.csv', detector='rules', workers=3);"
    command = [sys.executable, "-c", script + "next(notes); print(flush=True); input()"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with psutil.Popen(command, cwd=tmp_path, **pipes) as parent:
        parent.stdout.readline()
        workers = workers_of(parent)
        parent.kill()

        assert (len(workers), parent.stdout.read()) == (2, b"")  # they held this pipe open


def test_a_script_needs_no_main_guard(tmp_path):
    (tmp_path / "n.csv").write_text("id,text\n" + "a,Plan: rest\n" * 3000)
    script = "import histonote\nnotes = histonote.sections('n.csv', detector='rules', workers=2)\n"
    (tmp_path / "job.py").write_text(script + "print(sum(len(note.headings) for note in notes))")

    result = subprocess.run([sys.executable, "job.py"], cwd=tmp_path, capture_output=True)

    assert (result.stdout, result.stderr) == (f"3000{os.linesep}".encode(), b"")


@pytest.mark.parametrize(
    ("detector", "cores", "asked", "started"),
    [("builtin", 64, None, 3), ("rules", 64, None, 8), ("rules", 2, None, 2), ("builtin", 2, 9, 9)],
)
def test_many_cores_do_not_multiply_the_memory(monkeypatch, detector, cores, asked, started):
    monkeypatch.setattr(detect, "usable_cores", lambda: cores)
    monkeypatch.setattr(detect, "map_batches", lambda work, notes, workers: workers)

    assert detect.map_sections(str, [], detect.load_detector(detector), asked) == started
