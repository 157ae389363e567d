"""The steps of a run. Each calls its single command's function, unless the ledger has it done."""

import contextlib
import dataclasses
import functools
import json
import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from histonote.cohort import Cohort, SlideRecord, read_cohort
from histonote.cohorts.audit import AuditResult, audit
from histonote.cohorts.build import build_for_slides
from histonote.cohorts.corrections import read_corrections
from histonote.cohorts.sources import own_columns
from histonote.errors import Failures, InputError
from histonote.evaluation.provenance import RECORD_FILE
from histonote.io.bags import bags_by_id, check_one_set, find_bags, only_bag
from histonote.io.storage import (
    BAG_SUFFIXES,
    SLIDE_SUFFIXES,
    PathLike,
    atomic_text,
    check_file,
    each_once,
    find_files,
    together,
)
from histonote.io.tables import id_key, read_table, write_table
from histonote.models.folder import MODEL_FILE, read_record
from histonote.notes.formats import NOTE_SUFFIXES, Columns, Record, read_records
from histonote.pipeline.ownership import claim_bags, search, stored_name
from histonote.pipeline.step_cache import StepCache, digest, stamps
from histonote.reports.labels import Outputs, write_labels
from histonote.review.run_folder import RunFolder
from histonote.runtime import Progress
from histonote.scheme import Scheme
from histonote.slides.discovery import find_slides, slide_id
from histonote.slides.extract import extract
from histonote.slides.status import STATUS_FILE, SlideResult, SlideStatus

log = logging.getLogger(__name__)

COLUMNS = ("slide_id", "slide", "bag", "status", "message")


Inventory = dict[str, SlideRecord]
"""By slide id."""


def find_slide_files(folder: RunFolder, inputs: Sequence[Path]) -> list[Path]:
    return _search_or_explain(folder, inputs, find_slides, "slides", SLIDE_SUFFIXES)


def _search_or_explain(
    folder: RunFolder,
    inputs: Sequence[Path],
    find: Callable[[Path], list[Path]],
    kind: str,
    suffixes: Sequence[str],
) -> list[Path]:
    """Unlike one bad file, a missing or empty folder stops the run."""
    found = []
    for place in inputs:
        files = search(folder, [place], find)
        if files in ([], [place]) and not place.is_file():
            check_file(place, kind, suffixes)
        found += files
    return each_once(found)


def take_inventory(
    folder: RunFolder, slides: Sequence[Path], features: Path | None, failures: Failures
) -> Inventory:
    """With `features`, the bags decide which slides there are, and `slides` are only to look at."""
    files: dict[str, Path] = {}
    for path in slides:
        if (first := files.setdefault(id_key(slide_id(path)), path)) != path:
            log.warning("%s: has the same slide id as %s, which is the one used.", path, first)
    if features is None:
        return {name: SlideRecord(name, slide=files[name]) for name in sorted(files)}
    bags = bags_by_id(_search_or_explain(folder, [features], find_bags, "bags", BAG_SUFFIXES))
    check_one_set(bags)
    inventory = {}
    for name, paths in sorted(bags.items()):
        try:
            inventory[name] = SlideRecord(
                name, slide=files.get(name), bag=only_bag(name, paths), status=SlideStatus.OK
            )
        except InputError as error:
            failures.add(error)
            inventory[name] = SlideRecord(
                name, slide=files.get(name), status=SlideStatus.ERROR, message=str(error)
            )
    return inventory


def with_results(inventory: Inventory, results: Iterable[SlideResult]) -> Inventory:
    """Of two slides with one id, the one that gave the bag counts."""
    by_id = {id_key(each.slide_id): each for each in sorted(results, key=lambda r: bool(r.bag))}
    return inventory | {
        name: dataclasses.replace(
            inventory[name], bag=each.bag, status=each.status, message=each.message
        )
        for name, each in by_id.items()
    }


def with_failures(inventory: Inventory, failures: Iterable[InputError]) -> Inventory:
    """Mark the slides whose bags the model could not use."""
    # By name, as a failure that an earlier run recorded may spell the path otherwise.
    causes = {Path(failure.source).name: failure for failure in failures}
    return inventory | {
        name: dataclasses.replace(item, bag=None, status=SlideStatus.ERROR, message=str(cause))
        for name, item in inventory.items()
        if item.bag and (cause := causes.get(item.bag.name, causes.get(name)))
    }


def inventory_rows(folder: RunFolder, inventory: Inventory) -> list[list[str]]:
    return [
        [
            name,
            stored_name(folder, item.slide),
            stored_name(folder, item.bag),
            item.status,
            item.message,
        ]
        for name, item in inventory.items()
    ]


_PATIENT = "patient_id"
_ONE_REPORT = (".txt", ".pdf")


def report_ids(folder: RunFolder) -> list[str]:
    """Of the labelled reports, each once."""
    rows = read_table(folder.labels, "report_id").rows
    return list(dict.fromkeys(id_key(row.cells["report_id"]) for row in rows))


def report_columns(
    id_column: str, text_column: str, columns: Mapping[str, str], scheme: Scheme
) -> Columns:
    """What a file of reports calls a report's id, its text and its patient."""
    patient = own_columns(columns, scheme).get(_PATIENT, _PATIENT)
    return Columns(id_column, text_column, (patient,))


def write_patients(
    folder: RunFolder, files: Sequence[Path], columns: Columns, required: bool
) -> None:
    """A mapping from report to patient, which is empty if no file tells the patient.

    With `required`, a column that the user has named cannot be meant for any other table.
    """
    rows, [column] = list(_stated(files, columns)), columns.optional
    if required and not rows and column != _PATIENT:
        cause = f"no report has a patient in a column {column}"
        raise InputError("--column", cause, "check that name against the reports' header")
    if stated := {report for report, _ in rows}:
        # Without a row, a slide named after such a report would be tried against patients' ids.
        rows += [(report, "") for report in report_ids(folder) if report not in stated]
    write_table(folder.patients, ["report_id", _PATIENT], rows)


def _stated(files: Sequence[Path], columns: Columns) -> Iterator[tuple[str, str]]:
    """What cannot be read is passed over, as labelling has reported it."""
    for path in files:
        if path.is_file() and path.suffix.lower() not in _ONE_REPORT:
            with contextlib.suppress(InputError, OSError):
                for record in read_records(path, columns):
                    if isinstance(record, Record):
                        report, _, patient, *_ = (*record.values, None)
                        if (name := _as_id(report)) and (owner := _as_id(patient)):
                            yield name, owner


def _as_id(cell: object) -> str:
    return "" if cell is None else id_key(str(cell))


@dataclass(frozen=True)
class Steps:
    folder: RunFolder
    ledger: StepCache
    failures: Failures
    scheme_file: PathLike | None
    """What `scheme` was loaded from, as the single commands' functions take it."""
    scheme: Scheme
    labels: Sequence[str] | None
    progress: Progress

    def label(
        self,
        reports: Sequence[Path],
        others: Sequence[Path],
        detector: PathLike,
        columns: Columns,
    ) -> None:
        """`others` are tables that may lie among the reports."""
        folder, tables = self.folder, {path.resolve() for path in others}
        files = search(folder, reports, lambda place: find_files(place, NOTE_SUFFIXES))
        named = set(reports)
        files = [path for path in files if path in named or path.resolve() not in tables]
        own = [Path(each) for each in (self.scheme_file, detector) if each]
        tools = [stamps(sorted(each.iterdir())) if each.is_dir() else digest(each) for each in own]

        def work() -> Sequence[InputError]:
            to = Outputs(folder.labels, sections=folder.sections)
            result = write_labels(
                files or reports,
                (columns.id, columns.text),
                to,
                self.scheme,
                detector,
                self.progress,
            )
            if not result.reports:
                raise InputError(reports[0], "no report could be read", "mend the faults above")
            write_patients(folder, files, columns, required=not others)
            return result.failures

        inputs = [[(path.name, digest(path)) for path in files], own, tools, columns]
        outputs = [folder.labels, folder.evidence, folder.sections, folder.patients]
        self.ledger.step("label", inputs, outputs, work)

    def join(
        self,
        slide_ids: Collection[str],
        tables: Sequence[Path],
        mapping: Sequence[Path],
        pattern: str | None,
        columns: Mapping[str, str] | None,
    ) -> Cohort:
        folder, sources = self.folder, [*tables, self.folder.labels]
        mapping = [*mapping, folder.patients]

        def work() -> Sequence[InputError]:
            build = functools.partial(
                build_for_slides,
                sources,
                slide_ids=slide_ids,
                mapping=mapping,
                pattern=pattern,
                columns=columns,
                scheme=self.scheme,
            )
            with together():
                # `review` shows these labels, and goes back to them on an undo.
                uncorrected = build(folder.uncorrected)
                built = build(folder.cohort, corrections=folder.root)
            uncorrected.remarks_table.unlink()
            return built.failures

        files = [list(map(digest, sources)), list(map(digest, mapping))]
        corrections = read_corrections(folder.root).labels
        inputs = [sorted(slide_ids), files, pattern, columns, corrections, self.scheme.model_dump()]
        self.ledger.step(
            "cohort", inputs, [folder.cohort, folder.remarks, folder.uncorrected], work
        )
        return read_cohort(folder.cohort, self.scheme, Failures())

    def audit(self) -> AuditResult:
        result = audit(self.folder.cohort, scheme=self.scheme_file, labels=self.labels)
        self.write_json("audit", self.folder.audit, result.as_json())
        return result

    def extract(
        self, files: Sequence[Path], inventory: Inventory, options: Mapping[str, Any]
    ) -> Inventory:
        """Each bag records what it was made from, so this step needs no entry in the ledger."""
        folder = self.folder.bags
        overwrite = claim_bags(folder, "run")
        result = extract(files, folder, overwrite=overwrite, progress=self.progress, **options)
        self.failures.extend(result.failures)
        if any(slide.bag and not slide.reused for slide in result.slides):
            self.ledger.redone.append("extract")
        inventory = with_results(inventory, result.slides)
        if not any(item.bag for item in inventory.values()):
            self.list_slides(inventory)
            remedy = f"see the causes in {folder / STATUS_FILE}"
            raise InputError("--slides", "no slide could be extracted", remedy)
        return inventory

    def train(
        self, cohort: Cohort, inventory: Inventory, features: Path, group_by: str | None, seed: int
    ) -> None:
        bags = {name: item.bag for name, item in inventory.items() if item.bag}
        # A slide that failed loses its labels, as it may still have an earlier run's bag.
        cases = [
            case if case.slide_id in bags else dataclasses.replace(case, labels={})
            for case in cohort.slides
        ]

        def work() -> Sequence[InputError]:
            from histonote.models.train import train  # torch is slow to load

            return train(
                _table_to_train_on(cohort, cases, self.folder.usable),
                features,
                self.folder.model,
                scheme=self.scheme_file,
                labels=self.labels,
                group_by=group_by,
                seed=seed,
                progress=self.progress,
            ).failures

        used = [case for case in cases if case.labels or case.split == "test"]
        taught = [(case.cells, case.labels) for case in used]
        files = stamps(bags[case.slide_id] for case in used if case.labels)
        inputs = [taught, files, self.scheme.model_dump(), self.labels, group_by, seed]
        self.ledger.step("train", inputs, [self.folder.model, *self._model_files], work)

    @property
    def _model_files(self) -> list[Path]:
        """These stand for the whole model, as the first holds the hash of its weights."""
        return [self.folder.model / name for name in (MODEL_FILE, RECORD_FILE)]

    def predict(self, cohort: Cohort, inventory: Inventory) -> None:
        patients = {case.slide_id: case.patient_id for case in cohort.slides}
        bags = {name: item.bag for name, item in inventory.items() if item.bag}
        model = list(map(digest, self._model_files))
        inputs = [model, stamps(bags.values()), [patients.get(name) for name in bags]]
        work = functools.partial(self._predict, bags, patients)
        self.ledger.step("predict", inputs, [self.folder.predictions, self.folder.tiles], work)

    def _predict(self, bags: Mapping[str, Path], patients: Mapping[str, str]) -> Failures:
        """Unlike the command, this answers for each trained patient out of fold."""
        from histonote.models.model import load_model
        from histonote.pipeline import batch

        folder = self.folder
        model, record = load_model(folder.model), read_record(folder.model)
        if record is None:
            raise InputError(folder.model, f"has lost {RECORD_FILE}", "run again")
        failures = Failures()
        subjects = [
            batch.Subject(name, bag, fold=record.fold(name, patients.get(name, "")))
            for name, bag in bags.items()
        ]
        predictions = batch.predict_all(
            model, subjects, folder.root, batch.explain_by_table, failures, self.progress
        )
        batch.save_predictions(folder.root, predictions, model, record, out_of_fold=True)
        predicted = {each.slide_id for each in predictions}
        for table in folder.tiles.glob("*.csv"):
            if id_key(table.stem) not in predicted:  # it is an earlier model's
                table.unlink()
        settings = model.settings
        self.ledger.facts |= {"ranks_only": settings.ranks_only, "thresholds": settings.thresholds}
        return failures

    def list_slides(self, inventory: Inventory) -> None:
        rows = inventory_rows(self.folder, inventory)

        def work() -> Sequence[InputError]:
            write_table(self.folder.slides, COLUMNS, rows)
            return ()

        self.ledger.step("slides", rows, [self.folder.slides], work)

    def write_json(self, step: str, path: Path, content: object) -> None:
        def work() -> Sequence[InputError]:
            with atomic_text(path) as file:
                file.write(json.dumps(content, indent=2) + "\n")
            return ()

        self.ledger.step(step, content, [path], work)


def _table_to_train_on(cohort: Cohort, usable: Sequence[SlideRecord], path: Path) -> Path:
    """The cohort's own; or, where some slides have lost their labels, a copy at `path`."""
    path.unlink(missing_ok=True)
    if list(usable) == list(cohort.slides):
        return cohort.path
    columns, blank = list(usable[0].cells), dict.fromkeys(cohort.labels, "")
    rows = ({**case.cells, **({} if case.labels else blank)} for case in usable)
    write_table(path, columns, ([row[name] for name in columns] for row in rows))
    return path
