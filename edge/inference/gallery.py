"""Nearest-neighbor retrieval from a gallery of known objects.

A gallery is an object dataset. It stores images, so it outlives any model; its embeddings are only a cache.
"""

import io
import itertools
import logging
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm import tqdm

from edge.config.rig import ClassificationRig
from edge.datasets.object_dataset import UNKNOWN_CLASS, ObjectDataset, ObjectSample
from edge.enums import Split
from edge.inference.classifier import Classifier
from edge.inference.model_directory import WEIGHTS_FILE
from edge.utils.files import write_atomic
from edge.utils.hashing import compute_sha256, format_digest_value

logger = logging.getLogger(__name__)

GALLERIES_DIRECTORY = Path("galleries")
CACHE_FILE = ".embeddings.npz"
MAX_MATCH_COUNT = 5
VIEW_SUBSET_COUNT = 24  # a query has only a few views, so each object is embedded from this many random subsets


@dataclass(frozen=True)
class GalleryMatch:
    """A gallery object, and the Euclidean distance from the query to its nearest embedding."""

    name: str
    label: str
    distance: float


class Gallery:
    """An exhaustive search index. `embeddings` has one (subsets, embedding_size) array for each of `samples`."""

    def __init__(self, samples: Sequence[ObjectSample], embeddings: Sequence[np.ndarray]) -> None:
        self.samples = samples
        self._embeddings = np.concatenate(embeddings)
        self._squared_norms = np.square(self._embeddings).sum(axis=1)
        self._sample_offsets = np.cumsum([0, *map(len, embeddings[:-1])])

    @staticmethod
    def open(directory: Path, rig: ClassificationRig, classifier: Classifier, max_views: int) -> "Gallery":
        """Index the objects in `directory` for queries of `max_views` views, and update its embedding cache."""
        samples = ObjectDataset.from_rig(rig, directory, Split.TRAIN).samples
        cached_embeddings = _read_cache(directory / CACHE_FILE)
        weights_hash = classifier.manifest.hashes[WEIGHTS_FILE]
        keys = [compute_cache_key(sample, weights_hash, max_views) for sample in samples]
        embeddings = {
            key: cached_embeddings[key] if key in cached_embeddings else _embed_sample(sample, classifier, max_views)
            for key, sample in zip(keys, tqdm(samples, "gallery", leave=False, disable=None, delay=1), strict=True)
        }
        if embeddings.keys() != cached_embeddings.keys():
            _write_cache(directory / CACHE_FILE, embeddings)
        logger.info("The gallery in %s has %d objects.", directory, len(samples))
        return Gallery(samples, [embeddings[key] for key in keys])

    def find_nearest(self, embedding: np.ndarray) -> list[GalleryMatch]:
        """Return up to `MAX_MATCH_COUNT` objects, nearest first. `unknown` samples show no object, and never match."""
        squared_distances = self._squared_norms - 2 * self._embeddings @ embedding + embedding @ embedding
        distances = np.sqrt(np.minimum.reduceat(squared_distances, self._sample_offsets).clip(min=0))
        matches = (
            GalleryMatch(self.samples[index].name, self.samples[index].label, float(distances[index]))
            for index in distances.argsort()
            if self.samples[index].label != UNKNOWN_CLASS
        )
        return list(itertools.islice(matches, MAX_MATCH_COUNT))


def resolve_gallery_directory(rig: ClassificationRig, gallery_directory: Path | None) -> Path:
    """Return `gallery_directory` (the --gallery option), or the rig's default gallery if it is None."""
    return gallery_directory or GALLERIES_DIRECTORY / rig.name


def compute_cache_key(sample: ObjectSample, weights_hash: str, max_views: int) -> str:
    """Hash everything that the embeddings of `sample` depend on.

    The key is stored in galleries: changing the hashed text invalidates every existing cache.
    """
    file_texts = []
    for camera_id, path in sample.files.items():
        stat = Path(path).stat()
        preprocessor = sample.preprocessors[camera_id]
        file_texts.append(format_digest_value((camera_id, stat.st_size, stat.st_mtime_ns, preprocessor)))
    text = f"({weights_hash!r}, {max_views}, {sample.label!r}, {sample.name!r}, [{', '.join(file_texts)}])"
    return compute_sha256(text.encode())


def _read_cache(path: Path) -> dict[str, np.ndarray]:
    """Return the embeddings by cache key. A missing or corrupt cache is empty."""
    try:
        with np.load(path) as arrays:
            return dict(arrays)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):
        return {}


def _write_cache(path: Path, embeddings: Mapping[str, np.ndarray]) -> None:
    archive = io.BytesIO()
    np.savez(archive, **embeddings)  # type: ignore[arg-type]
    with suppress(OSError):  # a gallery may be read-only
        write_atomic(path, archive.getvalue())


def _embed_sample(sample: ObjectSample, classifier: Classifier, max_views: int) -> np.ndarray:
    """Return (subsets, embedding_size): the embeddings of random subsets of `max_views` views, and of all views."""
    camera_indices = [classifier.camera_ids.index(camera_id) for camera_id in sample.files]
    for camera_index, camera_id in zip(camera_indices, sample.files, strict=True):
        classifier.encode_view(camera_index, sample.get_image(camera_id, classifier.input_size))
    rng = np.random.default_rng(0)
    subsets = {frozenset(rng.permutation(camera_indices)[:max_views].tolist()) for _ in range(VIEW_SUBSET_COUNT)}
    embeddings = []
    for subset in subsets | {frozenset(camera_indices)}:
        classifier.set_views(subset)
        embeddings.append(classifier.compute_embedding())
    return np.stack(embeddings)
