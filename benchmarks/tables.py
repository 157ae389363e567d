"""How reading notes and tables, and `cohort`, grow with ten times the rows, on synthetic input.

Usage: python benchmarks/tables.py [ROWS]
"""

import json
import multiprocessing
import random
import resource
import sys
import tempfile
from pathlib import Path

from histonote.cohorts.build import build_cohort
from histonote.errors import Failures
from histonote.io.tables import read_table, write_table
from histonote.notes.formats import read_notes, read_reports
from histonote.scheme import load_scheme


def make(folder, count):
    """Notes of about 2,000 characters, and reports' labels with two slides each, from 50 sites."""
    import openpyxl
    import pyarrow.parquet

    chance, labels = random.Random(0), list(load_scheme().labels)
    words = [chance.randbytes(3).hex() for _ in range(2000)]
    lines = [" ".join(chance.choices(words, k=10)) + ",\n" for _ in range(5000)]
    notes = [{"id": f"N{n}", "text": "".join(chance.choices(lines, k=28))} for n in range(count)]
    write_table(folder / "notes.csv", ["id", "text"], (note.values() for note in notes))
    (folder / "notes.jsonl").write_text("".join(json.dumps(note) + "\n" for note in notes))
    (folder / "notes.json").write_text(json.dumps(notes))
    by_line = [(n["id"], *line) for n in notes for line in enumerate(n["text"].splitlines())]
    chance.shuffle(by_line)
    write_table(folder / "reports.csv", ["id", "line", "text"], by_line)
    with (folder / "reports.hl7").open("w") as file:
        for note in notes:
            file.write(f"MSH|^~\\&|||||2024||ORU^R01\rPID|1||7\rOBR|1||{note['id']}\r")
            file.writelines(f"OBX|1|TX|R||{line}||||||F\r" for line in note["text"].splitlines())
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(notes), folder / "notes.parquet")
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    for row in [notes[0], *(note.values() for note in notes)]:
        sheet.append(list(row))
    book.save(folder / "notes.xlsx")
    rows = (
        [f"R{n}", f"site {n % 50}", *(1 if name == present else None for name in labels)]
        for n, present in enumerate(chance.choices(labels, k=count // 2))
    )
    write_table(folder / "labels.csv", ["report_id", "site", *labels], rows)
    write_table(folder / "slides.csv", ["slide_id"], ([f"R{n // 2}_{n % 2}"] for n in range(count)))


def work(path):
    if path.stem == "notes":
        return sum(1 for _ in read_notes(path, "id", "text", Failures()))
    if path.stem == "reports":
        return sum(1 for _ in read_reports(path, "id", "text", Failures()))
    if path.stem == "cohort":
        return len(read_table(path, "slide_id").rows)
    labels, output = path.with_name("labels.csv"), path.with_name("cohort.csv")
    return len(build_cohort(labels, output, mapping=path, test_share=0.2).rows)


def usage():
    """CPU seconds and peak megabytes."""
    used = resource.getrusage(resource.RUSAGE_SELF)
    return used.ru_utime + used.ru_stime, used.ru_maxrss / 1024


def measure(title, path):
    start = usage()[0]
    rows = work(path)
    seconds, megabytes = usage()
    print(f"{title:22}{rows:9,} rows {seconds - start:6.2f} s {megabytes:5.0f} MB", flush=True)


def alone(job, *arguments):
    process = multiprocessing.get_context("fork").Process(target=job, args=arguments)
    process.start()
    process.join()


if __name__ == "__main__":
    usual = int(sys.argv[1]) if sys.argv[1:] else 10_000
    kinds = ("jsonl", "json", "csv", "parquet", "xlsx")
    jobs = {f"notes in {kind}": f"notes.{kind}" for kind in kinds}
    jobs |= {"reports in HL7": "reports.hl7", "shuffled lines in csv": "reports.csv"}
    jobs |= {"cohort, with a split": "slides.csv", "reading that cohort": "cohort.csv"}
    for size in (usual, 10 * usual):
        with tempfile.TemporaryDirectory() as scratch:
            alone(make, Path(scratch), size)
            for title, name in jobs.items():
                alone(measure, title, Path(scratch, name))
