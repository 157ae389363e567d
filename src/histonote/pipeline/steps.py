"""The steps of a run. Each calls its command's stage, unless the step cache has it done."""

import dataclasses
import functools
import json
import logging
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from histonote.cohort import Cohort, SlideRecord, check_named_columns
from histonote.cohorts.audit import AuditResult, audit_cohort, examine_bags
from histonote.cohorts.build import (
    JoinedCohort,
    join_cohort,
    read_tables,
    save_cohort,
    warn_of_leaks,
    write_slides,
)
from histonote.cohorts.sources import own_columns
from histonote.errors import Failures, InputError
from histonote.evaluation.provenance import MODEL_FILE, RECORD_FILE
from histonote.io.columns import USUAL_NAMES
from histonote.io.storage import atomic_text, find_files, prepare_folder, together
from histonote.io.tables import column_name, id_key, write_table
from histonote.models.folder import read_record
from histonote.models.settings import TrainOptions
from histonote.notes.formats import NOTE_SUFFIXES
from histonote.pipeline.inventory import COLUMNS, Inventory, inventory_rows, with_results
from histonote.pipeline.ownership import EARLIER_BAGS_FOLDER, claim_bags, search
from histonote.pipeline.run_settings import EXTRACT_OPTIONS, RunSettings
from histonote.pipeline.step_cache import StepCache, digest, stamps
from histonote.reports.labels import Outputs, write_labels
from histonote.review.run_folder import RunFolder
from histonote.runtime import Progress
from histonote.scheme import Scheme
from histonote.slides.extract import ExtractResult, extract_slides
from histonote.slides.reuse import OtherSettingsError, recorded_extraction
from histonote.slides.settings import ExtractSettings, Overwrite
from histonote.slides.status import STATUS_FILE
from histonote.targets import Target

log = logging.getLogger(__name__)

FEATURES_CHANGED = "features_changed"
"""In the run's record, from when the user asks for other features until they are extracted."""


@dataclass(frozen=True)
class Steps:
    folder: RunFolder
    settings: RunSettings
    scheme: Scheme
    cache: StepCache
    failures: Failures
    progress: Progress

    def label(self) -> None:
        folder, settings = self.folder, self.settings
        beside = [folder.specimens, folder.fields, folder.blocks]
        outputs = [folder.labels, folder.evidence, folder.sections, *beside]
        if not settings.reports:
            for path in outputs:  # of reports that were cleared
                path.unlink(missing_ok=True)
            return
        # Tables of labels and mappings may lie among the reports.
        tables = {path.resolve() for path in (*settings.tables, *settings.mapping)}
        files = search(folder, settings.reports, lambda place: find_files(place, NOTE_SUFFIXES))
        files = [path for path in files if path in settings.reports or path.resolve() not in tables]
        own = own_columns(settings.own_columns, self.scheme)
        columns = {ours: theirs for ours, theirs in own.items() if ours in USUAL_NAMES}

        def work() -> Sequence[InputError]:
            result = write_labels(
                files or settings.reports,
                Outputs(folder.labels, sections=folder.sections),
                self.scheme,
                id_column=settings.id_column,
                text_column=settings.text_column,
                columns=columns,
                require_columns=False,  # a mapping may have them instead
                detector=settings.detector,
                progress=self.progress,
            )
            if not result.reports:
                cause = "no report could be read"
                raise InputError(settings.reports[0], cause, "fix the faults listed above")
            return result.failures

        tools = [Path(each) for each in (settings.scheme, settings.detector) if each]
        inputs = [
            [(path.name, digest(path)) for path in files],
            [
                (each.name, stamps(sorted(each.iterdir())) if each.is_dir() else digest(each))
                for each in tools
            ],
            [settings.id_column, settings.text_column, columns],
        ]
        self.cache.step("label", inputs, outputs, work)

    def join(self, inventory: Inventory, files: Counter[str]) -> tuple[JoinedCohort, list[str]]:
        """Return the cohort, and the ids of the reports."""
        folder, settings, slides = self.folder, self.settings, list(inventory.values())
        tables, mappings = read_tables(
            settings.tables,
            settings.mapping,
            settings.own_columns,
            slides,
            self.scheme,
            self.failures,
        )
        # A column of the user's is never mixed with the field of its name that reports state.
        column = column_name((settings.target or "").partition(":")[0])
        is_given = any(column in table.values for table in (*tables, *mappings))
        learns_field = column in self.scheme.fields and not is_given
        own = [folder.fields] * learns_field + [folder.labels]
        reported, _ = read_tables(
            own if settings.reports else [], [], {}, slides, self.scheme, self.failures
        )
        stated = {name for table in (*tables, *mappings, *reported) for name in table.stated}
        check_named_columns(own_columns(settings.own_columns, self.scheme), stated)
        joined = join_cohort(
            slides,
            [*tables, *reported],
            mappings,
            settings.pattern,
            self.scheme,
            folder.root,
            files,
        )
        warn_of_leaks(joined.slides)
        from_reports = bool(settings.reports) and (learns_field or settings.learns_labels)
        joined = dataclasses.replace(joined, from_reports=from_reports)
        reports = {
            row.id: row.facts.get("patient_id") for each in reported[-1:] for row in each.statements
        }

        def save() -> None:
            with together():
                save_cohort(folder.cohort, joined, self.failures)
                # `review` shows these labels, and goes back to them on an undo.
                write_slides(folder.uncorrected, joined.uncorrected, joined)
                patients = reports.items() if any(reports.values()) else ()
                write_table(folder.patients, ["report_id", "patient_id"], patients)

        content = [
            list(map(_row, joined.slides)),
            list(map(_row, joined.uncorrected)),
            [(each.kind, each.id, Path(each.table).name, each.detail) for each in joined.remarks],
            reports,
        ]
        self.save(
            "cohort",
            content,
            [folder.cohort, folder.remarks, folder.uncorrected, folder.patients],
            save,
        )
        return joined, list(reports)

    def audit(self, cohort: Cohort, target: Target | None) -> AuditResult:
        """Audit the table alone, as its bags may not exist yet."""
        return audit_cohort(cohort, self.scheme, target, None, [], self.progress)

    def audit_bags(self, audit: AuditResult, cohort: Cohort, inventory: Inventory) -> AuditResult:
        """Add the findings about the bags. The steps that need an unreadable one report it."""
        bags = {name: [slide.bag] for name, slide in inventory.items() if slide.bag}
        findings = examine_bags(cohort, bags, [], self.progress) if bags else ()
        return dataclasses.replace(audit, findings=(*audit.findings, *findings))

    def extract(self, inventory: Inventory) -> Inventory:
        """Each bag records what it was made from, so this step needs no entry in the cache."""
        files = [slide.slide for slide in inventory.values() if slide.slide]
        result = self._extract(files, extract_settings(self.settings))
        self.cache.facts.pop(FEATURES_CHANGED, None)
        self.failures.extend(result.failures)
        if any(slide.bag and not slide.reused for slide in result.slides):
            self.cache.redone.append("extract")
        inventory = with_results(inventory, result.slides)
        if not any(slide.bag for slide in inventory.values()):
            self.list_slides(inventory)
            remedy = f"see the causes in {self.folder.bags / STATUS_FILE}"
            raise InputError("--slides", "no slide could be extracted", remedy)
        return inventory

    def _extract(self, files: Sequence[Path], settings: ExtractSettings) -> ExtractResult:
        """Bags of other settings are never replaced. If new ones are asked for, they move."""
        folder = self.folder.bags
        ours = claim_bags(folder, "run")
        overwrite = Overwrite.CHANGED_SLIDES if ours else Overwrite.NOTHING
        try:
            return extract_slides(
                files, folder, settings, overwrite=overwrite, progress=self.progress
            )
        except OtherSettingsError as error:
            if not ours or not self.cache.facts.get(FEATURES_CHANGED):
                remedy = "give the options that made these bags, or choose another folder"
                raise InputError(error.source, error.cause, remedy) from error
        if settings.encoder is None and (made := recorded_extraction(folder)):
            settings = dataclasses.replace(settings, encoder=made.encoder)
        prepare_folder(earlier := self.folder.root / EARLIER_BAGS_FOLDER)
        kept = folder.rename(
            earlier / f"{time.strftime('%Y%m%d-%H%M%S')}-{len([*earlier.iterdir()]) + 1}"
        )
        log.warning("%s: the bags of the earlier settings are kept here.", kept)
        return self._extract(files, settings)

    def train(
        self, joined: JoinedCohort, cohort: Cohort, inventory: Inventory, options: TrainOptions
    ) -> None:
        bags = {name: [slide.bag] for name, slide in inventory.items() if slide.bag}
        # A slide that failed is not trained on, though it may still have an earlier run's bag.
        usable = [
            slide if slide.slide_id in bags else _emptied(slide, joined) for slide in cohort.slides
        ]

        def work() -> Sequence[InputError]:
            from histonote.models.train import fit  # torch is slow to load

            failures, folder = Failures(), self.folder
            table = dataclasses.replace(cohort, slides=tuple(usable))
            trained = fit(
                table, self.scheme, bags, options, failures, self.progress, scratch=folder.model
            )
            trained.save(folder.model)
            folder.usable.unlink(missing_ok=True)
            if list(map(_row, usable)) != list(map(_row, cohort.slides)):
                write_slides(folder.usable, usable, joined)
            return failures

        used = [
            slide for slide in usable if slide.labels or not slide.may_train or not cohort.labels
        ]
        files = stamps(bags[slide.slide_id][0] for slide in used if slide.slide_id in bags)
        inputs = [
            list(map(_row, used)),
            files,
            self.scheme.model_dump(),
            cohort.labels,
            options.model_dump(),
        ]
        self.cache.step("train", inputs, [self.folder.model, *self._model_files], work)

    @property
    def _model_files(self) -> list[Path]:
        """These stand for the whole model, as the first holds the hash of its weights."""
        return [self.folder.model / name for name in (MODEL_FILE, RECORD_FILE)]

    def predict(self, cohort: Cohort, inventory: Inventory) -> None:
        records = {slide.slide_id: slide for slide in cohort.slides}
        slides = [
            dataclasses.replace(records[name], bag=each.bag)
            for name, each in inventory.items()
            if each.bag
        ]
        bags = stamps(slide.bag for slide in slides if slide.bag)
        inputs = [
            list(map(digest, self._model_files)),
            bags,
            [slide.patient_id for slide in slides],
        ]
        outputs = [
            self.folder.predictions,
            self.folder.patient_predictions,
            self.folder.provenance,
            self.folder.tiles,
        ]
        self.cache.step("predict", inputs, outputs, functools.partial(self._predict, slides))

    def _predict(self, slides: Sequence[SlideRecord]) -> Failures:
        """Unlike the command, this answers for each trained patient out of fold."""
        from histonote.models.model import load_model
        from histonote.pipeline import batch

        folder, failures = self.folder, Failures()
        model, record = load_model(folder.model), read_record(folder.model)
        explain = batch.tile_tables(folder.tiles)
        predictions = batch.predict_slides(
            model, slides, failures, self.progress, held_out=record, explain=explain
        )
        batch.save_predictions(folder.root, predictions, model, record, model_folder=folder.model)
        predicted = {each.slide_id for each in predictions}
        for table in folder.tiles.glob("*.csv"):
            if id_key(table.stem) not in predicted:  # it is an earlier model's
                table.unlink()
        settings = model.settings
        self.cache.facts |= settings.model_dump(
            mode="json", include={"ranks_only", "thresholds", "target"}
        )
        return failures

    def list_slides(self, inventory: Inventory) -> None:
        rows, path = inventory_rows(self.folder, inventory), self.folder.slides
        self.save("slides", rows, [path], lambda: write_table(path, COLUMNS, rows))

    def write_json(self, step: str, path: Path, content: object) -> None:
        self.write_text(step, path, json.dumps(content, indent=2) + "\n")

    def write_text(self, step: str, path: Path, text: str) -> None:
        def write() -> None:
            with atomic_text(path) as file:
                file.write(text)

        self.save(step, text, [path], write)

    def save(
        self, step: str, content: object, outputs: Sequence[Path], write: Callable[[], None]
    ) -> None:
        """Call `write`, unless `outputs` hold this `content` already."""

        def work() -> Sequence[InputError]:
            write()
            return ()

        self.cache.step(step, content, outputs, work)


def extract_settings(settings: RunSettings) -> ExtractSettings:
    return ExtractSettings(**settings.model_dump(include={*EXTRACT_OPTIONS}))


def _row(slide: SlideRecord) -> list[object]:
    return [slide.slide_id, slide.patient_id, slide.split, slide.labels, slide.cells]


def _emptied(slide: SlideRecord, joined: JoinedCohort) -> SlideRecord:
    """Without anything to learn from. It keeps its patient and its split."""
    return dataclasses.replace(
        slide, labels={}, cells={**slide.cells, **dict.fromkeys(joined.values, "")}
    )
