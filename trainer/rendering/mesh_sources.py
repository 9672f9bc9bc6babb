"""Finds the mesh files in a directory, with their class labels and splits."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from edge.datasets.object_dataset import get_default_split
from edge.enums import Split
from edge.errors import FewviewError
from edge.utils.files import list_visible_entries
from trainer.rendering.mesh_io import MESH_SUFFIXES

CAD_SUFFIXES = (".step", ".stp", ".iges", ".igs")
SPLIT_BY_NAME = {split.value: split for split in Split}


@dataclass(frozen=True)
class MeshSource:
    """One input file."""

    path: Path | None  # None: the empty inspection area.
    label: str
    name: str
    split: Split | None = None  # None: the split is assigned per variant.


def find_mesh_sources(mesh_directory: Path) -> list[MeshSource]:
    """Return the files `<class>.stl`, `<class>/<object>.stl` and `<class>/<train|test>/<object>.stl`.

    Any suffix in `MESH_SUFFIXES` is accepted.
    """
    if not mesh_directory.is_dir():
        raise FewviewError(f"{mesh_directory}: no such directory.")
    candidates = _list_candidates(mesh_directory)
    for source in candidates:
        if source.path and source.path.suffix.lower() in CAD_SUFFIXES:
            raise FewviewError(
                f"{source.path} is not a mesh. Export it as STL or GLB, and move it out of {mesh_directory}."
            )
    sources = [source for source in candidates if source.path and source.path.suffix.lower() in MESH_SUFFIXES]
    if not sources:
        raise FewviewError(
            f"{mesh_directory}: no {', '.join(MESH_SUFFIXES)} files in the directory or its class subdirectories."
        )
    _validate_names(sources)
    return sources


def _list_candidates(mesh_directory: Path) -> list[MeshSource]:
    candidates = []
    for entry in list_visible_entries(mesh_directory):
        children = list_visible_entries(entry) if entry.is_dir() else []
        if not children:
            candidates.append(MeshSource(entry, label=entry.stem, name=entry.stem))
        candidates += [MeshSource(child, label=entry.name, name=child.stem) for child in children]
        for child in children:
            split = SPLIT_BY_NAME.get(child.name.lower())
            if split and child.is_dir():
                candidates += [MeshSource(path, entry.name, path.stem, split) for path in list_visible_entries(child)]
    return candidates


def _validate_names(sources: Sequence[MeshSource]) -> None:
    source_by_key: dict[tuple[str, str, Split | None], MeshSource] = {}
    for source in sources:
        if source.label.lower() in SPLIT_BY_NAME:
            raise FewviewError(
                f"{source.path}: `{source.label}` is a split name and cannot be a class name. "
                "Rename it, or use the layout <class>/<split>/<file>."
            )
        first_source = source_by_key.setdefault((source.label, source.name, source.split), source)
        if first_source is not source:
            raise FewviewError(
                f"{source.path} and {first_source.path} have the same object name. Rename or remove one."
            )


def assign_file_splits(sources: Sequence[MeshSource], labels: set[str]) -> list[MeshSource]:
    """Assign a split to each file whose class is in `labels`, so that no mesh of that class is in both splits.

    The other classes have too few files for that, and are split by variant.
    """
    file_counts: Counter[str] = Counter()
    assigned_sources = []
    for source in sources:
        if source.label in labels:
            source = replace(source, split=source.split or get_default_split(file_counts[source.label]))
        assigned_sources.append(source)
        file_counts[source.label] += 1
    return assigned_sources
