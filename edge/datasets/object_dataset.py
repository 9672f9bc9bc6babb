"""Multi-view object datasets, laid out as `<class>/<train|test>/<object>_<view>.jpg|png`.

The published multi-view renderings of ModelNet have this layout.
"""

import logging
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import yaml
from pydantic import Field

from edge.config.camera import FULL_CROP, Crop
from edge.config.fields import Name
from edge.config.rig import ClassificationRig
from edge.config.yaml_loader import load_yaml
from edge.enums import Split
from edge.errors import FewviewError
from edge.imaging.image_io import IMAGE_SUFFIXES, Size, read_image
from edge.imaging.preprocessing import CropPreprocessor
from edge.utils.files import list_visible_entries, write_atomic
from edge.utils.validation import ConfigModel
from edge.video.frame_set import FrameSet

logger = logging.getLogger(__name__)

SETTINGS_FILE = "objects.yaml"
UNKNOWN_CLASS = "unknown"  # The class of an empty inspection area, and of any object that must be rejected.
VIEW_STEM_PATTERN = re.compile(r"(?P<object>.+)_v?(?P<number>\d{1,4})")
SERIAL_SUFFIX_PATTERN = re.compile(r"(?<=.)_\d+(\..*)?$")  # The `_0042` of `chair_0042`.
TEST_INTERVAL = 5
LAYOUT_DESCRIPTION = "<class>/<train|test>/<object>_<view>.jpg or .png"


def get_default_split(object_index: int) -> Split:
    """Return the split of a class's object at `object_index`: every `TEST_INTERVAL`-th object is a test object."""
    return Split.TEST if object_index % TEST_INTERVAL == TEST_INTERVAL - 1 else Split.TRAIN


def format_view_filename(object_name: str, camera_index: int) -> str:
    """Return the file name of one view of an object. View numbers start at 1."""
    return f"{object_name}_{camera_index + 1:03}.jpg"


class ObjectDatasetSettings(ConfigModel):
    """The content of a dataset's optional `objects.yaml`."""

    version: Literal["1"] = "1"
    simulated: bool = False
    cropped: bool = False  # Whether the rig's crops are already applied to the images.
    cameras: list[Name] = Field(default_factory=list)  # The camera IDs, in order of view number.

    @classmethod
    def read(cls, directory: Path) -> "ObjectDatasetSettings":
        """Read the `objects.yaml` in `directory`, or return the defaults if there is none."""
        path = directory / SETTINGS_FILE
        return load_yaml(path, lambda _content: cls) if path.is_file() else cls()

    def write(self, directory: Path) -> None:
        """Write `objects.yaml` in `directory`."""
        text = yaml.safe_dump(self.model_dump(), sort_keys=False, allow_unicode=True)
        write_atomic(directory / SETTINGS_FILE, text.encode())


@dataclass(frozen=True, eq=False)
class ObjectSample:
    """The views of one object."""

    name: str
    label: str
    files: dict[str, str]  # Image paths by camera ID, for the cameras that have a view.
    preprocessors: dict[str, CropPreprocessor]  # By camera ID, for all cameras of the rig.

    def get_image(self, camera_id: str, size: Size) -> np.ndarray:
        """Read the view from `camera_id`, cropped and letterboxed to `size`."""
        return self.preprocessors[camera_id].apply(read_image(Path(self.files[camera_id])), size)

    def to_frame_set(self) -> FrameSet:
        """Return the views as a lazily decoded frame set."""
        return FrameSet(0, list(self.files), self.get_image)


class _IndexEntry(NamedTuple):
    name: str
    label: str
    files_by_view_number: dict[int, str]


class ObjectDataset:
    """An index of a dataset's objects, sorted by name.

    Views are matched to cameras by the IDs in `objects.yaml`, or by order if it lists none of the rig's cameras.

    Args:
        directory: The dataset's root directory.
        crops: The crop of every camera of the rig, by camera ID.
        split: The split to index, or None for all. Images outside any split directory belong to every split.
    """

    def __init__(self, directory: Path, crops: dict[str, Crop], split: Split | None) -> None:
        if not directory.is_dir():
            raise FewviewError(f"{directory}: no such directory.")
        self.directory = directory
        self.settings = ObjectDatasetSettings.read(directory)
        entries = _index_objects(directory, split)
        if not entries:
            split_description = f" for `{split.value}`" if split else ""
            raise FewviewError(
                f"{directory}: contains no objects{split_description}. The expected layout is {LAYOUT_DESCRIPTION}."
            )
        self.samples = self._create_samples(entries, crops)
        if not self.samples:
            raise FewviewError(f"{directory}: contains no image from this rig's cameras.")
        if split is Split.TEST and any(Path(file).parent.name.lower() != Split.TEST.value for file in self.files):
            logger.warning("%s: some objects are outside a `test` directory, so training reads them too.", directory)

    @classmethod
    def from_rig(cls, rig: ClassificationRig, directory: Path, split: Split | None) -> "ObjectDataset":
        """Index the dataset in `directory` for the cameras and crops of `rig`."""
        return cls(directory, {camera.id: camera.crop for camera in rig.cameras}, split)

    @property
    def files(self) -> Iterator[str]:
        """The paths of all indexed images."""
        return (file for sample in self.samples for file in sample.files.values())

    def _create_samples(self, entries: list[_IndexEntry], crops: dict[str, Crop]) -> list[ObjectSample]:
        """Assign the views of `entries` to cameras, omitting objects that have no view from any camera in `crops`."""
        preprocessors = {
            camera_id: CropPreprocessor(FULL_CROP if self.settings.cropped else crop)
            for camera_id, crop in crops.items()
        }
        # View numbers start at 1, unless any file has view number 0.
        first_view_number = min(1, *(min(entry.files_by_view_number) for entry in entries))
        view_camera_ids = self.settings.cameras if crops.keys() & self.settings.cameras else list(crops)
        samples = []
        for name, label, files_by_view_number in entries:
            last_view_number = max(files_by_view_number)
            required_camera_count = last_view_number - first_view_number + 1
            if required_camera_count > len(view_camera_ids):
                raise FewviewError(
                    f"{files_by_view_number[last_view_number]}: this is view {required_camera_count}, but the rig has "
                    f"{len(view_camera_ids)} cameras. Use the rig that captured these images."
                )
            files_by_camera = {
                view_camera_ids[view_number - first_view_number]: file
                for view_number, file in files_by_view_number.items()
            }
            files = {camera_id: files_by_camera[camera_id] for camera_id in crops if camera_id in files_by_camera}
            if files:
                normalized_label = UNKNOWN_CLASS if label.lower() == UNKNOWN_CLASS else label
                samples.append(ObjectSample(name, normalized_label, files, preprocessors))
        return samples


def require_all_views(samples: Sequence[ObjectSample]) -> None:
    """Raise `FewviewError` if any of `samples` lacks the view of one of the rig's cameras."""
    for sample in samples:
        missing_camera_ids = [camera_id for camera_id in sample.preprocessors if camera_id not in sample.files]
        if missing_camera_ids:
            directory = Path(next(iter(sample.files.values()))).parent
            raise FewviewError(
                f"{directory}: {sample.name} has no view from {', '.join(missing_camera_ids)}. "
                "Add the images, remove that object, or use the rig that captured it."
            )


def _index_objects(root_directory: Path, split: Split | None) -> list[_IndexEntry]:
    """List the objects of `split`, sorted by name and label. Without class directories, the name gives the label."""
    entries = [
        _IndexEntry(name, label or SERIAL_SUFFIX_PATTERN.sub("", name), files_by_view_number)
        for label, directory in _iter_image_directories(root_directory, split)
        for name, files_by_view_number in _group_views_by_object(directory).items()
    ]
    return sorted(entries, key=lambda entry: (entry.name, entry.label))


def _iter_image_directories(root_directory: Path, split: Split | None) -> Iterator[tuple[str | None, Path]]:
    """Yield (class label, directory) for every directory that may contain images of `split`."""
    all_split_names = [member.value for member in Split]
    selected_split_names = [split.value] if split else all_split_names
    class_directories = [path for path in list_visible_entries(root_directory) if path.is_dir()]
    if not class_directories:
        yield None, root_directory
    for class_directory in class_directories:
        if class_directory.name.lower() in all_split_names:
            raise FewviewError(
                f"{class_directory}: split directories must be inside class directories. "
                f"The expected layout is {LAYOUT_DESCRIPTION}."
            )
        label = unicodedata.normalize("NFC", class_directory.name)
        yield label, class_directory
        for path in list_visible_entries(class_directory):
            if path.name.lower() in selected_split_names:
                yield label, path


def _group_views_by_object(directory: Path) -> dict[str, dict[int, str]]:
    """Return the image paths in `directory`, by object name and view number."""
    files_by_object: dict[str, dict[int, str]] = defaultdict(dict)
    for entry in os.scandir(directory):
        stem, _, extension = entry.name.rpartition(".")
        if entry.name.startswith(".") or f".{extension.lower()}" not in IMAGE_SUFFIXES:
            continue
        stem_match = VIEW_STEM_PATTERN.fullmatch(stem)
        if stem_match is None:
            raise FewviewError(f"{entry.path}: the file name must be <object>_<view number>, such as bolt7_001.jpg.")
        existing_path = files_by_object[stem_match["object"]].setdefault(int(stem_match["number"]), entry.path)
        if existing_path != entry.path:
            raise FewviewError(f"{entry.path} and {existing_path} are the same view. Remove one.")
    return files_by_object
