"""`regions train` and `regions predict`: learn classes of tissue from annotations, and measure."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from histonote.cohort import SlideRecord, read_cohort
from histonote.errors import Failures, InputError
from histonote.evaluation.tile_scores import TILES_FOLDER
from histonote.io.bags import bags_by_id, check_one_set, commonest, differences, find_bags, only_bag
from histonote.io.storage import (
    BAG_SUFFIXES,
    PathLike,
    Paths,
    as_path,
    as_paths,
    as_private_as,
    atomic_text,
    check_file,
    check_replaceable,
    find_files,
    prepare_folder,
    together,
)
from histonote.io.tables import TableLike, to_frame, write_table
from histonote.pipeline.inputs import gather_slides
from histonote.regions import areas as measuring
from histonote.regions.areas import Areas, Table
from histonote.regions.marks import as_geojson, colours, examples_of, marks_from, regions_of
from histonote.regions.model import (
    SETTINGS_FILE,
    Accuracy,
    Examples,
    RegionModel,
    classes_in,
    fit,
    held_out_accuracy,
    load_region_model,
    save_region_model,
)
from histonote.regions.tiles import SlideTiles, read_tiles
from histonote.runtime import Progress, silent
from histonote.scheme import Scheme, load_scheme
from histonote.slides.annotations import GEOJSON_SUFFIXES, read_annotations, slide_names
from histonote.slides.settings import ExtractSettings

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

AREAS_FILE = "areas.csv"
_TABLES = {
    AREAS_FILE: "slide_id,class,mm2,",
    "areas.patients.csv": "patient_id,class,mm2,",
    "patterns.csv": "slide_id,estimated_",
    "patterns.patients.csv": "patient_id,estimated_",
}
"""The tables that `regions predict` may write, and how each begins."""


@dataclass(frozen=True, repr=False)
class RegionsTrainResult:
    """What `train_regions` learned."""

    folder: Path
    examples: Mapping[str, int]
    """The number of marked tiles of each class."""
    slides: tuple[str, ...]
    """The slides that had marked tiles."""
    accuracy: Accuracy
    failures: tuple[InputError, ...]
    """The files and annotations that were left out."""

    def __repr__(self) -> str:
        return f"<RegionsTrainResult: {', '.join(self.examples)}; {len(self.slides):,} slides>"

    def to_frame(self) -> "pandas.DataFrame":
        """Return a row for each class: its examples, and those tested and right when left out."""
        tested, right = self.accuracy.tested, self.accuracy.right
        rows = ([n, count, tested.get(n, 0), right.get(n, 0)] for n, count in self.examples.items())
        return to_frame(["class", "examples", "tested", "right"], rows)


def train_regions(
    bags: Paths,
    annotations: Paths,
    output: PathLike,
    *,
    cohort: TableLike | None = None,
    slide_mpp: float | None = None,
    progress: Progress = silent,
) -> RegionsTrainResult:
    """Learn classes of tissue from annotations, and save the model in the folder `output`.

    Args:
        bags: Bags with coordinates, or folders of them.
        annotations: QuPath GeoJSON files that are named after their slides, or folders of them.
        cohort: A table with each slide's patient, so that a patient's slides are left out together.
        slide_mpp: The slides' pixel size, for STAMP's bags.

    Returns:
        The examples of each class, and the accuracy on slides that were left out.

    >>> result = histonote.train_regions("bags", "annotations", "regions-model")
    >>> list(result.examples)
    ['stroma', 'tumour']
    """
    folder, failures = as_path(output), Failures()
    check_replaceable(folder / SETTINGS_FILE, r'\{\s*"format_version"')
    files = _pair_with_bags(as_paths(annotations), as_paths(bags), failures)
    examples, origins, spellings = dict[str, Examples](), {}, dict[str, str]()
    for done, (name, (bag, paths)) in enumerate(files.items(), 1):
        try:
            tiles = read_tiles(bag, slide_mpp)
            if found := _examples(paths, tiles, spellings, failures):
                examples[name], origins[name] = found, tiles.origin
        except InputError as error:
            failures.add(error)
        progress("slides", done, len(files))
    if not examples:
        raise InputError(as_paths(annotations)[0], "no annotation is usable", "fix those above")
    origin = commonest(origins.values())
    for name in list(examples):
        if unlike := differences(origins[name], origin):
            cause = f"differs from the other bags ({'; '.join(unlike)})"
            failures.add(InputError(files[name][0], cause, "extract it as they were"))
            del examples[name]

    slides, taught = (
        _with_patients(map(SlideRecord, examples), cohort, failures),
        [*examples.values()],
    )
    model = fit(taught, origin)
    accuracy = held_out_accuracy(taught, [slide.patient for slide in slides], origin)
    prepare_folder(folder)
    save_region_model(folder, model, accuracy)
    counts = {n: sum(len(each.get(n, ())) for each in taught) for n in classes_in(taught)}
    return RegionsTrainResult(folder, counts, tuple(examples), accuracy, tuple(failures))


def _pair_with_bags(
    annotations: Sequence[Path], inputs: Sequence[Path], failures: Failures
) -> dict[str, tuple[Path, list[Path]]]:
    """Each annotated slide's bag and files, in the order of the ids."""
    bag_files, files = find_bags(inputs), find_files(annotations, GEOJSON_SUFFIXES)
    for kind, paths, suffixes in [
        ("bags", bag_files, BAG_SUFFIXES),
        ("annotations", files, GEOJSON_SUFFIXES),
    ]:
        if len(paths) == 1:
            check_file(paths[0], kind, suffixes)
    check_one_set(bags := bags_by_id(bag_files))
    pairs: dict[str, tuple[Path, list[Path]]] = {}
    for path in files:
        name = next((name for name in slide_names(path) if name in bags), None)
        try:
            if name is None:
                read_annotations(path)  # a file of another kind is refused as that
                raise InputError(path, "no bag has its name", "name it after its slide")
            pairs.setdefault(name, (only_bag(name, bags[name]), []))[1].append(path)
        except InputError as error:
            failures.add(error)
    return dict(sorted(pairs.items()))


def _examples(
    paths: Sequence[Path], tiles: SlideTiles, spellings: dict[str, str], failures: Failures
) -> Examples:
    """`spellings` gathers the first spelling of each class, so that Tumor and tumor are one."""
    marks = []
    for path in paths:
        for mark in marks_from(read_annotations(path, tiles.offset), path, tiles, failures):
            name = spellings.setdefault(mark.class_name.casefold(), mark.class_name)
            marks.append(mark._replace(class_name=name))
    return examples_of(marks, tiles)


def _with_patients(
    slides: Iterable[SlideRecord], table: TableLike | None, failures: Failures
) -> list[SlideRecord]:
    by_id, named = {slide.slide_id: slide for slide in slides}, {}
    if table is not None:
        cohort = read_cohort(table, load_scheme(), failures, slide_ids=by_id, labelled=False)
        named = {slide.slide_id: slide for slide in cohort.slides}
    return [
        dataclasses.replace(slide, patient_id=measuring.patient_of(named.get(name, slide)))
        for name, slide in by_id.items()
    ]


@dataclass(frozen=True, repr=False)
class RegionsPredictResult:
    """What `predict_regions` measured. All of it is an estimate."""

    folder: Path
    slides: Mapping[str, Areas]
    patients: Mapping[str, Areas]
    """Empty where nothing names the slides' patients."""
    scheme: Scheme
    failures: tuple[InputError, ...]

    def __repr__(self) -> str:
        return f"<RegionsPredictResult: {len(self.slides):,} slides, in {self.folder}>"

    def tables(self) -> dict[str, Table]:
        """Return the columns and rows of each table, by its file name."""
        levels = [("slide_id", self.slides), ("patient_id", self.patients)]
        areas = [measuring.area_table(*level) for level in levels]
        patterns = [measuring.pattern_table(*level, self.scheme) for level in levels]
        return dict(zip(_TABLES, areas + patterns, strict=True))

    def to_frame(self) -> "pandas.DataFrame":
        """Return the rows of `areas.csv`."""
        return to_frame(*measuring.area_table("slide_id", self.slides))

    def plot(self) -> "Figure":
        """Return a figure with a stacked bar of the classes for each slide."""
        from matplotlib.figure import Figure

        figure = Figure((7, 1.2 + 0.3 * len(self.slides)), layout="constrained")
        axes, shares = figure.subplots(), [each.percent for each in self.slides.values()]
        places, left = range(len(shares)), [0.0] * len(shares)
        for name, colour in colours(list(shares[0])[:-1]).items() if shares else ():
            widths = [each[name] for each in shares]
            axes.barh(places, widths, left=left, color=colour, label=name.replace("$", r"\$"))
            left = [start + width for start, width in zip(left, widths, strict=True)]
        axes.set_yticks(places, list(self.slides), parse_math=False)
        axes.set(xlim=(0, 100), xlabel="Estimated share of the tissue (%)")
        axes.invert_yaxis()
        figure.legend(loc="outside upper center", ncols=4, frameon=False)
        return figure


def predict_regions(
    model: PathLike,
    inputs: Paths,
    output: PathLike,
    *,
    cohort: TableLike | None = None,
    scheme: PathLike | None = None,
    slide_mpp: float | None = None,
    slide_mpp_table: TableLike | None = None,
    masks: PathLike | None = None,
    encoder: PathLike | None = None,
    scheduler: str | None = None,
    progress: Progress = silent,
) -> RegionsPredictResult:
    """Classify every tile, and write `areas.csv` and each slide's table and GeoJSON.

    Args:
        model: The folder that `train_regions` wrote.
        inputs: Bags, slides, or folders of either. Slides are extracted into `<output>/bags`.
        cohort: A table with each slide's patient, for `areas.patients.csv`.
        scheme: Tells which classes are growth patterns; the lung scheme by default.
        slide_mpp, slide_mpp_table, masks, scheduler, encoder: As for `predict`.

    Returns:
        The area of each class, by slide and by patient.

    >>> _ = histonote.train_regions("bags", "annotations", "regions-model")
    >>> result = histonote.predict_regions("regions-model", "bags", "measured")
    >>> list(result.to_frame().columns)
    ['slide_id', 'class', 'mm2', 'percent', 'tiles']
    """
    loaded, folder, failures = load_region_model(as_path(model)), as_path(output), Failures()
    labels, paths = load_scheme(scheme), as_paths(inputs)
    for name, start in _TABLES.items():
        check_replaceable(folder / name, start)
    settings = ExtractSettings(
        encoder=encoder,
        slide_mpp=slide_mpp,
        slide_mpp_table=slide_mpp_table,
        masks=masks,
        scheduler=scheduler,
    )
    with as_private_as([paths, cohort]):
        prepare_folder(folder)
        found = gather_slides(paths, folder, loaded.origin.extraction, settings, failures, progress)
        slides, measured = _with_patients(found, cohort, failures), {}
        for done, slide in enumerate(slides, 1):
            try:
                measured[slide.slide_id] = _measure(loaded, slide, slide_mpp, folder / TILES_FOLDER)
            except InputError as error:
                failures.add(error)
            progress("slides measured", done, len(slides))
        groups = measuring.slides_by_patient(each for each in slides if each.slide_id in measured)
        patients = {p: measuring.combined([measured[name] for name in groups[p]]) for p in groups}
        result = RegionsPredictResult(folder, measured, patients, labels, tuple(failures))
        with together():
            for name, (columns, rows) in result.tables().items():
                if rows:
                    write_table(folder / name, columns, rows)
                elif measured:  # it would be an earlier model's
                    (folder / name).unlink(missing_ok=True)
    return result


def _measure(model: RegionModel, slide: SlideRecord, mpp: float | None, folder: Path) -> Areas:
    """Also writes the slide's table and GeoJSON into `folder`."""
    assert slide.bag is not None
    tiles = read_tiles(slide.bag, mpp)
    if unlike := differences(tiles.origin, model.origin):
        cause = f"is unlike the model's features ({'; '.join(unlike)})"
        raise InputError(slide.bag, cause, "give the slide in place of this bag")
    table, geojson = (folder / f"{slide.slide_id}.{end}" for end in ("csv", "geojson"))
    check_replaceable(table, "x,y,class,")
    check_replaceable(geojson, '{"type": "FeatureCollection", "generator": "histonote regions"')
    classes, probabilities, _ = model.classify(tiles)
    cells = zip(
        tiles.coords.tolist(), classes, probabilities.astype(float).round(4).tolist(), strict=True
    )
    regions = regions_of(model.names, classes, tiles)
    with together():
        write_table(
            table,
            ["x", "y", "class", *(f"score_{name}" for name in model.classes)],
            ([*place, model.names[at], *scores] for place, at, scores in cells),
        )
        with atomic_text(geojson) as file:
            file.write(
                as_geojson(regions, colours(model.classes), tiles.offset, "histonote regions")
            )
    return measuring.measure(model.names, classes, tiles.tile_mm2)
