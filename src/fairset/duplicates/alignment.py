"""Finds how one picture lies on another. A placement is a 3×3 matrix from the first one's pixels to the second's."""

from functools import cached_property

import cv2
import numpy as np

from fairset.duplicates.thumbnails import is_tiny

COARSE = 32
# The eight quarter turns and mirrorings, as matrices around the centre.
POSES = [np.array(m, float) for a in (1, -1) for b in (1, -1) for m in ([[b, 0], [0, a]], [[0, b], [a, 0]])]
POSES.sort(key=lambda pose: (pose[1, 1] != 1, pose[0, 0] != 1))  # As it is, then mirrored, then the rest.
# Two whole frames that correlate this well need no other placement to be tried.
CLEAR_CORRELATION = 0.75
MIN_CORRELATION = 0.4
ZOOMS = (0.76, 0.87, 1.0, 1.15, 1.32)
PATCH = 20
KEY_POINTS = 300
MIN_INLIERS = 6


def detail(grey: np.ndarray, fine: float, coarse: float) -> np.ndarray:
    """A band-pass filter: what brightness, contrast and compression leave alone."""
    return cv2.GaussianBlur(grey, (0, 0), fine) - cv2.GaussianBlur(grey, (0, 0), coarse)


def around_centres(linear: np.ndarray, source: tuple[int, ...], target: tuple[int, ...]) -> np.ndarray:
    """The placement that applies `linear` and takes one frame's centre to the other's. Frames are array shapes."""
    placement = np.eye(3)
    placement[:2, :2] = linear
    placement[:2, 2] = (np.array(target[1::-1]) - 1) / 2 - linear @ (np.array(source[1::-1]) - 1) / 2
    return placement


def stretch(source: tuple[int, ...], target: tuple[int, ...]) -> np.ndarray:
    return around_centres(np.diag([target[1] / source[1], target[0] / source[0]]), source, target)


def distortion(placement: np.ndarray, source: tuple[int, ...], target: tuple[int, ...]) -> float:
    """0 for a placement that keeps shapes, or only stretches one frame to the other. 0.1 is a squeeze by a tenth."""
    scales = (np.linalg.svd(p[:2, :2], compute_uv=False) for p in (placement, stretch(target, source) @ placement))
    return min(float(np.log(most / least)) for most, least in scales)


def warp(
    pixels: np.ndarray, placement: np.ndarray, shape: tuple[int, ...], border: int = cv2.BORDER_REFLECT
) -> np.ndarray:
    """`pixels` as seen in the frame that `placement` starts from."""
    return cv2.warpAffine(
        pixels, placement[:2], shape[1::-1], flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, borderMode=border
    )


SQUARE = (COARSE, COARSE)
POSE_PLACEMENTS = [around_centres(pose, SQUARE, SQUARE) for pose in POSES]
POSE_PIXELS = np.stack([
    warp(np.arange(COARSE**2, dtype=np.float32).reshape(SQUARE), np.linalg.inv(placement), SQUARE).astype(int).ravel()
    for placement in POSE_PLACEMENTS
])  # fmt: skip
PATCH_PLACEMENTS = [around_centres(pose * zoom, (PATCH, PATCH), SQUARE) for pose in POSES[:2] for zoom in ZOOMS]


class Picture:
    """A thumbnail, with what alignment works out about it kept for its next pair."""

    def __init__(self, pixels: np.ndarray, size: tuple[int, int]) -> None:
        self.pixels, self.shape = pixels, pixels.shape
        self.size = size  # Of the image that it stands for.
        self.grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype(np.float32)

    @cached_property
    def coarse(self) -> np.ndarray:
        edges = detail(cv2.resize(self.grey, SQUARE, interpolation=cv2.INTER_AREA), 0.6, 2.5)
        edges = np.sign(edges) * np.sqrt(np.abs(edges))  # So that one strong outline does not decide.
        return edges / (np.linalg.norm(edges) + 1e-6)

    @cached_property
    def patches(self) -> list[np.ndarray]:
        return [warp(self.coarse, placement, (PATCH, PATCH)) for placement in PATCH_PLACEMENTS]

    def _key_points(self, mirrored: bool) -> tuple[np.ndarray, np.ndarray | None]:
        grey = cv2.equalizeHist(self.grey[:, :: -1 if mirrored else 1].astype(np.uint8))
        finder = cv2.ORB.create(KEY_POINTS, 1.25, 4, 12, patchSize=23, fastThreshold=12, scoreType=cv2.ORB_FAST_SCORE)
        points, descriptors = finder.detectAndCompute(grey, None)
        return np.array(cv2.KeyPoint.convert(points)).reshape(-1, 2), descriptors

    @cached_property
    def key_points(self) -> tuple[np.ndarray, np.ndarray | None]:
        return self._key_points(mirrored=False)

    @cached_property
    def mirrored_key_points(self) -> tuple[np.ndarray, np.ndarray | None]:
        return self._key_points(mirrored=True)


def _by_search(a: Picture, b: Picture) -> tuple[float, np.ndarray]:
    """The best shift, zoom and mirroring of a's middle on b, in the coarse frames."""
    scores = np.stack([cv2.matchTemplate(b.coarse, patch, cv2.TM_CCORR_NORMED) for patch in a.patches])
    best, y, x = np.unravel_index(scores.argmax(), scores.shape)
    return float(scores.max()), np.array([[1, 0, x], [0, 1, y], [0, 0, 1]]) @ np.linalg.inv(PATCH_PLACEMENTS[best])


def _by_key_points(a: Picture, b: Picture) -> np.ndarray | None:
    best, most = None, MIN_INLIERS - 1
    target, theirs = b.key_points
    for mirrored in (False, True):
        source, ours = a.mirrored_key_points if mirrored else a.key_points
        if ours is None or theirs is None or min(len(ours), len(theirs)) < MIN_INLIERS:
            continue
        distance, nearest = cv2.batchDistance(ours, theirs, cv2.CV_32S, normType=cv2.NORM_HAMMING, K=2)
        clear = distance[:, 0] < 0.85 * distance[:, 1]
        if clear.sum() < MIN_INLIERS:
            continue
        ends = source[clear], target[nearest[clear, 0].astype(int)]
        matrix, inliers = cv2.estimateAffinePartial2D(*ends, ransacReprojThreshold=4, maxIters=300, refineIters=3)
        if matrix is not None and inliers.sum() > most and 0.1 < np.linalg.det(matrix[:, :2]) < 10:
            most = inliers.sum()
            best = np.vstack([matrix, [0, 0, 1]]) @ around_centres(POSES[mirrored], a.shape, a.shape)
        if most >= 4 * MIN_INLIERS:
            break
    return best


def refine(a: np.ndarray, b: np.ndarray, placement: np.ndarray, steps: int) -> np.ndarray:
    """The nearby affine placement under which two grey pictures correlate best."""
    stop = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, steps, 1e-3)
    try:
        _, matrix = cv2.findTransformECC(a, b, placement[:2].astype(np.float32), cv2.MOTION_AFFINE, stop, None, 1)  # type: ignore[call-overload]
    except cv2.error:  # It does not converge on unrelated or blank pictures.
        return placement
    return np.vstack([matrix, [0, 0, 1]])


def place(a: Picture, b: Picture) -> np.ndarray | None:
    """A rough placement of a on b, or None if nothing suggests one."""
    correlations = a.coarse.ravel()[POSE_PIXELS] @ b.coarse.ravel()
    correlation, coarse = float(correlations.max()), POSE_PLACEMENTS[correlations.argmax()]
    if correlation < CLEAR_CORRELATION:
        if not (is_tiny(a.pixels) or is_tiny(b.pixels)) and (found := _by_key_points(a, b)) is not None:
            return found
        searched, shifted = _by_search(a, b)
        if searched > correlation + 0.05:
            correlation, coarse = searched, shifted
        if correlation < MIN_CORRELATION:
            return None
    coarse = refine(a.coarse, b.coarse, coarse, 10)
    return stretch(SQUARE, b.shape) @ coarse @ stretch(a.shape, SQUARE)
