"""Turns labels and the models' opinions into the figures that the judge weighs."""

from dataclasses import dataclass

import numpy as np

from fairset.data.boxes import Boxes, best_by, centre, clip, extent, iou, max_by, same_image_pairs, share_inside, side
from fairset.data.opinions import Looks
from fairset.labels.ensemble import Objects

Figures = dict[str, np.ndarray]
# An object that a label overlaps this well is labelled, whatever else may be wrong with it.
LABELLED_IOU = 0.5
MIN_MISSING_SCORE = 0.1
SEEN_SCORE = 0.2


@dataclass(frozen=True)
class Findings(Boxes):
    """Something that may be wrong: a label, or an object without one."""

    source: np.ndarray  # Row of the label, or of the object.
    fix_xyxy: np.ndarray  # Where the models would draw it.
    fix_label: np.ndarray  # For a label, the likeliest other class. For an object, its class.
    support: np.ndarray  # The models' score for this class at this box.
    own_share: np.ndarray  # Of that and the likeliest other class's score. -1 where the models see nothing.
    outside_vote: np.ndarray  # For an object, the pretrained voters' score.
    figures: np.ndarray


def _pick(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """values[rows], with zeros where a row is -1."""
    return np.concatenate([values, np.zeros((1, *values.shape[1:]), values.dtype)])[rows]


def _matrix(figures: Figures) -> np.ndarray:
    return np.stack(list(figures.values()), 1).astype(np.float32)


def _logit(probability: np.ndarray) -> np.ndarray:
    return np.log((probability + 1e-3) / (1 + 1e-3 - probability))


def _shape(boxes: Boxes, sizes: np.ndarray) -> Figures:
    size, shape = sizes[boxes.image], np.maximum(extent(boxes.xyxy), 1)
    margin = np.minimum(boxes.xyxy[:, :2], size - boxes.xyxy[:, 2:]) / size
    return {
        "pixels": np.log(shape).mean(1),
        "aspect": np.log(shape[:, 0] / shape[:, 1]),
        "margin_x": np.sqrt(margin[:, 0].clip(0)),
        "margin_y": np.sqrt(margin[:, 1].clip(0)),
        "height_in_frame": centre(boxes.xyxy)[:, 1] / size[:, 1],
    }


def _offsets(name: str, given: np.ndarray, other: np.ndarray) -> Figures:
    """Edge offsets both in pixels and in box sides, so that the judge can allow for small boxes."""
    pixels = np.abs(given - other)
    relative = pixels / np.tile(np.maximum(extent(other), 1), 2)
    return {
        f"{name}_iou": iou(given, other),
        f"{name}_pixels": np.log1p(pixels.max(1)),
        f"{name}_worst_edge": relative.max(1).clip(0, 1),
        f"{name}_second_edge": np.sort(relative, 1)[:, 2].clip(0, 1),
        f"{name}_size_ratio": np.log((side(given) + 1) / (side(other) + 1)).clip(-1, 1),
    }


def _own_and_others(scores: np.ndarray, label: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    own = np.arange(scores.shape[1]) == label[:, None]
    return scores[own], np.where(own, -1e-6, scores)


def label_findings(
    labels: Boxes, asked: np.ndarray, objects: Objects, looks: Looks | None, sizes: np.ndarray
) -> Findings:
    """Evidence on the `asked` rows of `labels`. `looks` has a row for each asked label."""
    given, count = labels[asked], len(asked)
    a, b = same_image_pairs(given.image, labels.image)
    a, b = a[asked[a] != b], b[asked[a] != b]
    neighbour = iou(given.xyxy[a], labels.xyxy[b])
    alike = given.label[a] == labels.label[b]

    i, j = same_image_pairs(given.image, objects.image)
    overlap = iou(given.xyxy[i], objects.xyxy[j])
    i, j, overlap = (values[overlap > 0.05] for values in (i, j, overlap))
    pair, other = same_image_pairs(given.image[i], labels.image)
    rival = max_by(pair, iou(objects.xyxy[j[pair]], labels.xyxy[other]) * (other != asked[i[pair]]), len(i))
    free = (overlap >= rival) | (rival < LABELLED_IOU)
    own = objects.scores[j, given.label[i]]
    best_pair = best_by(i, overlap * (objects.score[j] + own) * np.where(free, 1, 0.05), np.arange(len(i)), count)
    best = np.where(best_pair >= 0, _pick(j, best_pair), -1)
    best_own, best_others = _own_and_others(_pick(objects.scores, best), given.label)
    fix_xyxy = np.where(best[:, None] >= 0, _pick(objects.xyxy, best), given.xyxy)
    votes, both = _pick(objects.votes, best), best_own + best_others.max(1)
    seen = (both >= SEEN_SCORE) & (_pick(overlap, best_pair) >= LABELLED_IOU)
    own_share = np.where(seen, best_own / both.clip(SEEN_SCORE), -1).astype(np.float32)

    figures = _shape(given, sizes) | _offsets("object", given.xyxy, _pick(objects.xyxy, best))
    figures |= {f"vote_{voter}": column for voter, column in enumerate(votes.T)}
    figures |= {f"own_above_{low}": max_by(i, own * (overlap > low), count) for low in (0.2, 0.45, 0.6, 0.75)}
    figures |= {
        "object_own": best_own,
        "object_other": best_others.max(1),
        "object_own_share": best_own / (both + 0.02),
        "object_agreement": _pick(objects.agreement, best),
        "object_rival": _pick(rival, best_pair),
        "neighbour": max_by(a, neighbour, count),
        # Of two labels on one object only the later one has this, so that both are never deleted.
        "earlier_twin": max_by(a, neighbour * alike * (b < asked[a]), count),
        "inside_neighbour": max_by(a, share_inside(given.xyxy[a], labels.xyxy[b]), count),
    }
    if looks is not None:
        look_own, look_others = _own_and_others(looks.scores, given.label)
        surprise = np.abs(looks.refined - given.xyxy) / np.tile(np.maximum(extent(given.xyxy), 1), 2) / looks.doubt
        figures |= _offsets("look", given.xyxy, looks.refined) | {
            "look_own": look_own,
            "look_own_logit": _logit(look_own),
            "look_other": _logit(look_others.max(1)),
            "look_own_share": look_own / (look_own + look_others.max(1) + 1e-4),
            "look_any": _logit(looks.scores.max(1)),
            "look_fit": looks.fit,
            "look_doubt": np.log(looks.doubt).mean(1),
            "look_worst_surprise": np.log1p(surprise.max(1)),
            "look_mean_surprise": np.log1p(surprise.mean(1)),
            "look_meets_object": iou(looks.refined, _pick(objects.xyxy, best)),
            "look_meets_neighbour": max_by(a, iou(looks.refined[a], labels.xyxy[b]), count),
        }
        best_others = best_others + look_others
        fix_xyxy = np.where(
            (iou(looks.refined, fix_xyxy) > 0.4)[:, None] & (best[:, None] >= 0), fix_xyxy, looks.refined
        )
    fix_xyxy = clip(fix_xyxy, sizes[given.image]).astype(np.float32)
    scores = figures["own_above_0.45"], own_share, np.zeros(count, np.float32)
    return Findings(
        given.image, given.xyxy, given.label, asked, fix_xyxy, best_others.argmax(1), *scores, _matrix(figures)
    )


def object_findings(labels: Boxes, asked: np.ndarray, objects: Objects, sizes: np.ndarray) -> Findings:
    """Evidence on those of the `asked` objects that no label covers."""
    asked = asked[objects.score[asked] >= MIN_MISSING_SCORE]
    found, count = objects[asked], len(asked)
    i, j = same_image_pairs(found.image, labels.image)
    overlap = iou(found.xyxy[i], labels.xyxy[j])
    alike = found.label[i] == labels.label[j]
    nearest = best_by(i, overlap, j, count)
    # A label that fits another object better is no excuse for this one.
    k, m = same_image_pairs(np.where(nearest >= 0, found.image, -1), objects.image)
    elsewhere = (
        iou(labels.xyxy[nearest[k]], objects.xyxy[m]) * (m != asked[k]) * (objects.score[m] > 0.5 * found.score[k])
    )
    stronger_a, stronger_b = same_image_pairs(found.image, objects.image)
    stronger = objects.score[stronger_b] > found.score[stronger_a]
    _, others = _own_and_others(found.scores, found.label)
    figures = _shape(found, sizes) | {f"vote_{voter}": column for voter, column in enumerate(found.votes.T)}
    figures |= {
        "score": found.score,
        "lowest_vote": found.votes.min(1),
        "other": others.max(1),
        "agreement": found.agreement,
        "label": max_by(i, overlap, count),
        "same_class_label": max_by(i, overlap * alike, count),
        "inside_label": max_by(i, share_inside(found.xyxy[i], labels.xyxy[j]) * alike, count),
        "holds_label": max_by(i, share_inside(labels.xyxy[j], found.xyxy[i]) * alike, count),
        "label_fits_another": max_by(k, elsewhere, count),
        "stronger_object": max_by(stronger_a, iou(found.xyxy[stronger_a], objects.xyxy[stronger_b]) * stronger, count),
    }
    xyxy = clip(found.xyxy, sizes[found.image]).astype(np.float32)
    scores = found.score, found.score / (found.score + others.max(1)), found.outside_vote
    findings = Findings(found.image, xyxy, found.label, asked, xyxy, found.label, *scores, _matrix(figures))
    return findings[(figures["label"] < LABELLED_IOU) & (side(xyxy) > 1)]
