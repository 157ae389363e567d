"""Which files are slides, and what each is called."""

from pathlib import Path

from histonote.io.ids import with_case_folder
from histonote.io.storage import (
    PICTURE_SUFFIXES,
    SCAN_SUFFIXES,
    SLIDE_SUFFIXES,
    Paths,
    as_paths,
    each_once,
    file_id,
    find_files,
)
from histonote.slides.formats.dicom import is_dicom, series_in

PREVIEW_SUFFIX = ".mask.jpg"


def find_slides(inputs: Paths) -> list[Path]:
    """Return one path for each slide in `inputs`. For a DICOM series it is the largest level.

    A picture found in a folder is skipped if it is the preview or a part of another slide.
    """
    named = as_paths(inputs)
    paths = each_once(file for place in named for file in _slide_files(place))
    scans = [path for path in paths if path.suffix.lower() not in PICTURE_SUFFIXES]
    folders = {path.parent for path in scans if is_dicom(path)}
    series = {path: members for folder in folders for path, members in series_in(folder).items()}
    ids = {_name(path) for path in scans}
    # Hamamatsu's VMS keeps its pixels in JPEG files that are named after it.
    parts = tuple(str(path.with_suffix("")) for path in scans if path.suffix.lower() == ".vms")
    certain = {*scans, *named}

    def is_companion(picture: Path) -> bool:
        name = str(picture)
        return _name(picture) in ids or name.startswith(parts) or name.endswith(PREVIEW_SUFFIX)

    slides = (
        series[path][0].path if path in series else path
        for path in paths
        if path in certain or not is_companion(path)
    )
    return list(dict.fromkeys(slides))


def slide_id(path: Path) -> str:
    """Return the file's name without its extension.

    A name that gives only the block or the stain follows that of its case's folder, so that
    `S21-7/HE.svs` is `S21-7_HE`.

    A DICOM series of several files is named after its folder. If other scans share the folder, it
    is named after its largest level.
    """
    series = series_in(path.parent) if is_dicom(path) else {}
    if not (members := series.get(path)):
        folder = path.absolute().parent
        return with_case_folder(_name(path), folder.name, folder.parent.name)
    others = (other.name.lower() for other in path.parent.iterdir())
    if 1 < len(members) == len(series) and not any(n.endswith(SCAN_SUFFIXES) for n in others):
        folder = path.parent.resolve()
        return (folder.parent if folder.name.lower() == "dicom" else folder).name
    return _name(members[0].path)


def _slide_files(place: Path) -> list[Path]:
    """An archive exports DICOM under names without an extension, such as `IM0001` or a UID."""
    files = find_files(place, [""])
    unnamed = [file for file in files if not file.suffix.strip(".0123456789") and is_dicom(file)]
    series = {
        f: m for folder in {file.parent for file in unnamed} for f, m in series_in(folder).items()
    }
    levels = {file for file in unnamed if file in series and series[file][0].size[0]}
    return [
        file
        for file in files
        if file.name.lower().endswith(SLIDE_SUFFIXES) or file in levels or file.is_dir()
    ] or [place]


def _name(path: Path) -> str:
    return file_id(path, SLIDE_SUFFIXES)
