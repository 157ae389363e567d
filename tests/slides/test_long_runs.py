"""Real processes: crashes, hangs, kills, two runs at once, and Dask on loopback."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from encoder_inputs import (
    contents,
    faulty_make_bag,
    make_bag_naming_its_gpu,
    wait_for,
    write_onnx,
    write_tissue,
)

import histonote
from histonote.io.storage import locked
from histonote.slides import workers

NAMES = ("a", "crash", "hang", "z")


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """A folder with slides, an encoder, and the output of an undisturbed run."""
    folder = tmp_path_factory.mktemp("plain")
    for seed, name in enumerate(NAMES):
        write_tissue(folder / "slides" / f"{name}.tif", seed)
    write_onnx(folder / "e.onnx")
    extract(folder, folder / "out")
    return folder


def extract(plain, output, **options):
    return histonote.extract(plain / "slides", output, encoder=plain / "e.onnx", **options)


@contextlib.contextmanager
def python(*arguments, **options):
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen([sys.executable, *map(str, arguments)], env=env, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def children(pid=None):
    return psutil.Process(pid).children()


def has_ended(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def test_a_crash_or_a_hang_costs_that_slide_alone(plain, tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "make_bag", faulty_make_bag)

    def impatient_with_one(task, done, total):
        if task == "slides":
            monkeypatch.setattr(workers, "PATIENCE_S", 0.5 if done == NAMES.index("hang") else 120)

    before = children()

    result = extract(plain, tmp_path, progress=impatient_with_one)

    assert [slide.status for slide in result.slides] == ["ok", "error", "error", "ok"]
    assert "crashed (segmentation fault)" in result.slides[1].message
    assert "hung" in result.slides[2].message
    assert (tmp_path / "z.h5").read_bytes() == (plain / "out/z.h5").read_bytes()
    assert children() == before


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_script_leaves_no_child_and_the_next_run_finishes(plain, tmp_path, how):
    output, note = tmp_path / "out", plain / "slides/hang.pid"
    note.write_text("")
    (tmp_path / "unguarded.py").write_text(
        "import encoder_inputs, histonote.cli, histonote.slides.workers as making\n"
        "making.make_bag = encoder_inputs.faulty_make_bag\n"
        # A shell's background job starts with this signal ignored.
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "histonote.cli.main()\n"
    )
    slides = [plain / "slides" / f"{name}.tif" for name in ("a", "hang", "z")]
    command = ["extract", *slides, "-o", output, "--encoder", plain / "e.onnx"]
    with python(tmp_path / "unguarded.py", *command, stderr=subprocess.PIPE) as process:
        child = int(wait_for(note.read_text))
        process.send_signal(how)
        assert b"Traceback" not in process.communicate()[1]
    wait_for(lambda: has_ended(child))
    assert (b"half a bag" in contents(output).values()) == (how == signal.SIGKILL)

    result = extract(plain, output)

    assert [slide.reused for slide in result.slides] == [True, False, False, False]
    assert contents(output) == contents(plain / "out")


def test_each_gpu_gets_a_worker_and_the_bags_are_the_same(plain, tmp_path, monkeypatch, caplog):
    """The GPUs are pretended: the children are real, and compute on the CPU."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,GPU-1f,9")
    monkeypatch.setattr(workers, "has_cuda", lambda: True)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setattr(workers, "make_bag", make_bag_naming_its_gpu)

    extract(plain, tmp_path)

    assert {message for message in caplog.messages if "on GPU" in message} == {
        "on GPU 5",
        "on GPU GPU-1f",
    }
    assert contents(tmp_path) == contents(plain / "out")


def test_two_runs_on_one_folder_share_the_work(plain, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(lambda threads: extract(plain, tmp_path, threads=threads), (1, 3)))

    made = [slide.slide_id for run in runs for slide in run.slides if not slide.reused]
    assert sorted(made) == list(NAMES)
    assert contents(tmp_path) == contents(plain / "out")


@pytest.mark.usefixtures("colour_encoder")
def test_a_slide_that_another_run_holds_comes_last(plain, tmp_path):
    with ThreadPoolExecutor(1) as pool, locked(tmp_path / "a.h5"):
        run = pool.submit(extract, plain, tmp_path)
        wait_for((tmp_path / "z.h5").exists)
        assert not (tmp_path / "a.h5").exists()

    assert [slide.slide_id for slide in run.result().slides] == list(NAMES)


def test_dask_gives_the_same_bags_although_a_worker_is_killed(plain, tmp_path):
    file, output = tmp_path / "scheduler.json", tmp_path / "out"
    private = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with contextlib.ExitStack() as stack:

        def start(role, *options):
            command = ["-m", f"distributed.cli.dask_{role}", *private, *options]
            return stack.enter_context(python(*command, "--scheduler-file", file, cwd=tmp_path))

        start("scheduler", "--port", 0)
        nodes = [start("worker", "--no-nanny", "--nthreads", 1) for _ in range(2)]
        address = json.loads(wait_for(lambda: file.exists() and file.read_text()))["address"]
        pool = stack.enter_context(ThreadPoolExecutor(1))
        run = pool.submit(extract, plain, output, scheduler=address)
        busy = wait_for(lambda: run.done() or [each for each in nodes if children(each.pid)])
        busy[0].kill()
        result = run.result()
        [survivor] = [each for each in nodes if each is not busy[0]]
        assert not children(survivor.pid)

    assert not result.failures
    assert contents(output) == contents(plain / "out")


def test_a_local_cluster_keeps_to_loopback(plain, tmp_path):
    (tmp_path / "watched.py").write_text(
        "import os, sys, histonote.cli\n"
        "def watch(event, arguments):\n"
        "    if event in ('socket.bind', 'socket.connect') and arguments[1][0] != '127.0.0.1':\n"
        "        print(event, arguments[1], flush=True)\n"
        "        os._exit(9)\n"
        "sys.addaudithook(watch)\n"
        "histonote.cli.main()\n"
    )
    command = ["extract", "slides", "-o", tmp_path / "out", "--encoder", "e.onnx"]

    with python(tmp_path / "watched.py", *command, "--scheduler", "local", cwd=plain) as process:
        assert process.wait() == 0

    assert contents(tmp_path / "out") == contents(plain / "out")


def test_without_dask_the_extra_is_named(plain, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)

    with pytest.raises(histonote.InputError, match=r"histonote\[cluster\]"):
        extract(plain, tmp_path, scheduler="local")
