"""Compare two images of a fixed camera: by static corners, by global motion, and by the similarity of their texture."""

import functools
import itertools

import cv2
import numpy as np

IMAGE_WIDTH = 320  # images are compared at this size; all pixel quantities refer to it
IMAGE_HEIGHT = 224
CAPTION_ROWS = 27  # ignored at the top and the bottom, where a clock or a name may be overlaid

# Patch correlation.
TILE_COLUMNS = 10  # one corner is taken from each tile
TILE_ROWS = 6
CORNER_BLOCK_SIZE = 7
PATCH_SIZE = 11
PATCH_OFFSETS = (IMAGE_WIDTH * np.arange(PATCH_SIZE)[:, None] + np.arange(PATCH_SIZE)).ravel()  # in the flat image
MIN_CORRELATION = 0.7  # of a static corner's patches
MIN_PATCH_CONTRAST = 2.0  # the standard deviation, in gray levels, below which a patch's correlation is attenuated

# Texture similarity.
BAND_PASS_SIGMAS_PX = (1, 2.5)  # of the difference of Gaussians
BLOCK_SIZE = 12
BLOCK_COLUMNS = 25
BLOCK_ROWS = 14
MIN_BLOCK_CONTRAST = 0.4  # the root mean square of a textured block after the band-pass filter, in gray levels
MIN_TEXTURED_BLOCKS = 100
JITTER_OFFSETS_PX = list(itertools.product(range(-2, 3), repeat=2))

# Lighting.
MAX_LIGHTING_RATIOS = (1.6, 2.5)  # brightness, saturation
LIGHTING_OFFSETS = (10, 3)  # gray levels added to both, so that the ratios of dark or gray images are stable
LIGHTING_SAMPLE_STRIDE = 16

# Feature matching.
MAX_FEATURE_COUNT = 800
ORB_PATCH_SIZE = 25
MIN_MOTION_PX = 4.0
MIN_MATCH_COUNT = 15
MIN_MOVED_TO_STATIC_RATIO = 4
MAX_REPROJECTION_ERROR_PX = 2.5
MIN_MOVED_AREA_FRACTION = 0.12  # of the image, that the homography's inliers must span


class ViewFeatures:
    """A downscaled grayscale image, with lazily computed features.

    A corner is represented by the row and column of its patch's top left pixel.

    Args:
        gray: The blurred (IMAGE_HEIGHT, IMAGE_WIDTH) image.
        lighting: The mean brightness and the mean saturation, in gray levels.
    """

    def __init__(self, gray: np.ndarray, lighting: np.ndarray) -> None:
        self.gray = gray
        self.lighting = lighting

    @staticmethod
    def from_image(image: np.ndarray) -> "ViewFeatures":
        """Create the features of an RGB `image` of any size."""
        # Bilinear interpolation takes a fifth of the time, but aliases at large scale factors.
        interpolation = cv2.INTER_AREA if image.shape[1] > 2 * IMAGE_WIDTH else cv2.INTER_LINEAR
        gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        gray = cv2.resize(gray, (IMAGE_WIDTH, IMAGE_HEIGHT), interpolation=interpolation)
        color_samples = image[::LIGHTING_SAMPLE_STRIDE, ::LIGHTING_SAMPLE_STRIDE]
        lighting = np.array([color_samples.mean(), np.ptp(color_samples, axis=-1).mean()])
        return ViewFeatures(cv2.GaussianBlur(gray, (3, 3), 0), lighting)

    def has_identical_pixels(self, other: "ViewFeatures") -> bool:
        """Return True if the two images are equal outside the caption rows."""
        return np.array_equal(self.gray[CAPTION_ROWS:-CAPTION_ROWS], other.gray[CAPTION_ROWS:-CAPTION_ROWS])

    def has_similar_lighting(self, other: "ViewFeatures") -> bool:
        """Return True if brightness and saturation are within `MAX_LIGHTING_RATIOS` of those of `other`.

        They are not after a lamp is switched, or after the camera switches to infrared.
        """
        ratios = (self.lighting + LIGHTING_OFFSETS) / (other.lighting + LIGHTING_OFFSETS)
        return bool((np.abs(np.log(ratios)) < np.log(MAX_LIGHTING_RATIOS)).all())

    def count_static_corners(self, other: "ViewFeatures") -> int:
        """Return the number of this image's corners whose patch is at the same position in `other`."""
        correlations = np.einsum("ij,ij->i", self._corner_patches, other._extract_patches(self._corners))
        return int(np.count_nonzero(correlations > MIN_CORRELATION))

    def compute_similarity(self, other: "ViewFeatures") -> float:
        """Return the fraction of the blocks with texture in both images that correlate, at the best jitter offset.

        Corners concentrate on people, whereas blocks also cover a faintly textured floor, so this identifies a scene
        behind a crowd. It is NaN if fewer than `MIN_TEXTURED_BLOCKS` blocks have texture in both images.
        """
        texture = _crop_to_blocks(self._compute_texture(), (0, 0))
        energies = _average_blocks(texture * texture)
        other_texture = other._compute_texture()
        fractions = []
        for offset_px in JITTER_OFFSETS_PX:
            shifted_texture = _crop_to_blocks(other_texture, offset_px)
            shifted_energies = _average_blocks(shifted_texture * shifted_texture)
            is_textured = np.minimum(energies, shifted_energies) > MIN_BLOCK_CONTRAST**2
            if np.count_nonzero(is_textured) >= MIN_TEXTURED_BLOCKS:
                covariances = _average_blocks(texture * shifted_texture)
                is_correlated = covariances > MIN_CORRELATION * np.sqrt(energies * shifted_energies)
                fractions.append(float(is_correlated[is_textured].mean()))
        return max(fractions, default=np.nan)

    def has_global_motion(self, other: "ViewFeatures") -> bool:
        """Return True if a large part of this image appears in `other`, moved by a single homography."""
        points, descriptors = self._orb_features
        other_points, other_descriptors = other._orb_features
        if min(len(points), len(other_points)) < MIN_MATCH_COUNT:
            return False
        matches = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(descriptors, other_descriptors)
        source_points = points[[match.queryIdx for match in matches]]
        target_points = other_points[[match.trainIdx for match in matches]]
        has_moved = np.linalg.norm(target_points - source_points, axis=1) > MIN_MOTION_PX
        if has_moved.sum() < MIN_MATCH_COUNT:
            return False
        _, inlier_mask = cv2.findHomography(
            source_points[has_moved], target_points[has_moved], cv2.USAC_FAST, MAX_REPROJECTION_ERROR_PX, maxIters=300
        )
        if inlier_mask is None:
            return False
        inliers = source_points[has_moved][inlier_mask[:, 0] > 0]
        if len(inliers) < max(MIN_MATCH_COUNT, MIN_MOVED_TO_STATIC_RATIO * (~has_moved).sum()):
            return False
        return cv2.contourArea(cv2.convexHull(inliers)) > MIN_MOVED_AREA_FRACTION * self.gray.size

    def _compute_texture(self) -> np.ndarray:
        gray = self.gray.astype(np.float32)
        fine, coarse = (cv2.GaussianBlur(gray, (0, 0), sigma_px) for sigma_px in BAND_PASS_SIGMAS_PX)
        return fine - coarse

    def _extract_patches(self, corners: np.ndarray) -> np.ndarray:
        """Return (corners, PATCH_SIZE**2) patches, normalized so that the dot product of two is their correlation."""
        patches = self.gray.take(corners @ [[IMAGE_WIDTH], [1]] + PATCH_OFFSETS).astype(np.float32)
        patches -= patches.sum(axis=1, keepdims=True) / PATCH_SIZE**2
        norms = np.sqrt(np.einsum("ij,ij->i", patches, patches))
        return patches / np.maximum(norms, PATCH_SIZE * MIN_PATCH_CONTRAST)[:, None]

    @functools.cached_property
    def _corner_patches(self) -> np.ndarray:
        return self._extract_patches(self._corners)

    @functools.cached_property
    def _corners(self) -> np.ndarray:
        """(tiles, 2): the strongest Shi-Tomasi corner of each tile."""
        responses = cv2.cornerMinEigenVal(self.gray, CORNER_BLOCK_SIZE)
        responses = responses[CAPTION_ROWS:-CAPTION_ROWS, PATCH_SIZE:-PATCH_SIZE]
        tile_height = responses.shape[0] // TILE_ROWS
        tile_width = responses.shape[1] // TILE_COLUMNS
        responses = responses[: TILE_ROWS * tile_height, : TILE_COLUMNS * tile_width]
        tiles = responses.reshape(TILE_ROWS, tile_height, TILE_COLUMNS, tile_width).swapaxes(1, 2)
        tile_y, tile_x = np.divmod(tiles.reshape(TILE_ROWS, TILE_COLUMNS, -1).argmax(axis=-1), tile_width)
        rows = tile_y + tile_height * np.arange(TILE_ROWS)[:, None] + CAPTION_ROWS
        columns = tile_x + tile_width * np.arange(TILE_COLUMNS) + PATCH_SIZE
        return np.stack([rows, columns], axis=-1).reshape(-1, 2) - PATCH_SIZE // 2

    @functools.cached_property
    def _orb_features(self) -> tuple[np.ndarray, np.ndarray]:
        """The (n, 2) keypoint positions, and their ORB descriptors."""
        clahe = cv2.createCLAHE(clipLimit=4, tileGridSize=(4, 4))
        equalized = clahe.apply(self.gray[CAPTION_ROWS:-CAPTION_ROWS])
        # ORB's own detector would concentrate the keypoints on a crowd. Upright descriptors are more distinctive.
        corners = cv2.goodFeaturesToTrack(equalized, MAX_FEATURE_COUNT, qualityLevel=0.002, minDistance=5)
        positions = [] if corners is None else corners.reshape(-1, 2).tolist()
        upright_keypoints = [cv2.KeyPoint(x, y, ORB_PATCH_SIZE, 0) for x, y in positions]
        orb = cv2.ORB.create(edgeThreshold=12, patchSize=ORB_PATCH_SIZE)
        keypoints, descriptors = orb.compute(equalized, upright_keypoints)
        return np.array([keypoint.pt for keypoint in keypoints], np.float32), descriptors


def _crop_to_blocks(image: np.ndarray, offset_px: tuple[int, ...]) -> np.ndarray:
    """Return the region of `BLOCK_ROWS` by `BLOCK_COLUMNS` blocks at `offset_px` (row, column) from the center."""
    height = BLOCK_ROWS * BLOCK_SIZE
    width = BLOCK_COLUMNS * BLOCK_SIZE
    top = (IMAGE_HEIGHT - height) // 2 + offset_px[0]
    left = (IMAGE_WIDTH - width) // 2 + offset_px[1]
    return image[top : top + height, left : left + width]


def _average_blocks(image: np.ndarray) -> np.ndarray:
    return cv2.resize(image, (BLOCK_COLUMNS, BLOCK_ROWS), interpolation=cv2.INTER_AREA)
