"""The steps of a run. Each calls its single command's function, unless the ledger has it done."""

import dataclasses
import functools
import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from histonote.assembly.building import build_for_slides
from histonote.cohort import Case, Cohort, read_cohort
from histonote.corrections import read_corrections
from histonote.errors import Failures, InputError
from histonote.evaluation.auditing import AuditResult, audit
from histonote.evaluation.provenance import RECORD_FILE
from histonote.files import PathLike, atomic_text, find_files, together
from histonote.mil.folder import MODEL_FILE
from histonote.mil.record import read_record
from histonote.progress import Progress
from histonote.reports.labelling import Outputs, write_labels
from histonote.results.folder import RunFolder
from histonote.results.ledger import Ledger, digest, stamps
from histonote.scheme import Scheme
from histonote.slides.extraction import extract
from histonote.slides.status import STATUS_FILE
from histonote.tables import id_key, write_table
from histonote.text.notes import NOTE_SUFFIXES
from histonote.text.sources.records import Columns
from histonote.workflows.chain import inventory as inventories
from histonote.workflows.chain.inventory import Inventory
from histonote.workflows.chain.own_files import search
from histonote.workflows.chain.patients import write_patients
from histonote.workflows.ownership import claim_bags


@dataclass(frozen=True)
class Steps:
    folder: RunFolder
    ledger: Ledger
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
        inventory = inventories.with_results(inventory, result.slides)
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
            for case in cohort.cases
        ]

        def work() -> Sequence[InputError]:
            from histonote.mil.training import train  # torch is slow to load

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
        patients = {case.slide_id: case.patient_id for case in cohort.cases}
        bags = {name: item.bag for name, item in inventory.items() if item.bag}
        model = list(map(digest, self._model_files))
        inputs = [model, stamps(bags.values()), [patients.get(name) for name in bags]]
        work = functools.partial(self._predict, bags, patients)
        self.ledger.step("predict", inputs, [self.folder.predictions, self.folder.tiles], work)

    def _predict(self, bags: Mapping[str, Path], patients: Mapping[str, str]) -> Failures:
        """Unlike the command, this answers for each trained patient out of fold."""
        from histonote.mil.model import load_model
        from histonote.workflows import batch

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
        rows = inventories.rows(self.folder, inventory)

        def work() -> Sequence[InputError]:
            write_table(self.folder.slides, inventories.COLUMNS, rows)
            return ()

        self.ledger.step("slides", rows, [self.folder.slides], work)

    def write_json(self, step: str, path: Path, content: object) -> None:
        def work() -> Sequence[InputError]:
            with atomic_text(path) as file:
                file.write(json.dumps(content, indent=2) + "\n")
            return ()

        self.ledger.step(step, content, [path], work)


def _table_to_train_on(cohort: Cohort, usable: Sequence[Case], path: Path) -> Path:
    """The cohort's own; or, where some slides have lost their labels, a copy at `path`."""
    path.unlink(missing_ok=True)
    if list(usable) == list(cohort.cases):
        return cohort.path
    columns, blank = list(usable[0].cells), dict.fromkeys(cohort.labels, "")
    rows = ({**case.cells, **({} if case.labels else blank)} for case in usable)
    write_table(path, columns, ([row[name] for name in columns] for row in rows))
    return path
