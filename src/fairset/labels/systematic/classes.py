"""Faults in the classes themselves: two that are one, a stray one, and one that is labelled only in places."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fairset.data.boxes import Boxes, area, iou, max_by, same_image_pairs, share_inside
from fairset.data.opinions import Predictions
from fairset.data.overview import class_counts
from fairset.labels.cases import Cases
from fairset.labels.setup import MIN_CLASS_LABELS, common_classes
from fairset.labels.systematic.findings import Finding
from fairset.labels.systematic.groupings import Groupings
from fairset.models.class_mapping import words

# Odds of mixing two classes up: 1 if the detectors can't tell them apart at all, whatever their frequencies.
TWIN_ODDS = 0.6
# Classes that merely look alike share images. Two naming schemes seldom do, so less confusion gives them away.
APART_ODDS, APART_SHARE, MIN_EXPECTED_MEETINGS = 0.15, 0.5, 8
MAX_STRAY_LABELS, MAX_STRAY_SHARE = 5, 0.002
CONFIDENT_SCORE, MIN_PART_IMAGES, PART_PURITY = 0.25, 10, 0.85
ALWAYS = 0.8
# Real boxes are loose and parts are hidden, so even a person holds a helmet only about this often.
MOSTLY = 0.5
# A pretrained detector is this sure of objects that are nearly always there.
SURE_VOTE, MIN_SKIPPED_SHARE = 0.9, 0.2


def _confusion(given: Cases, classes: int) -> np.ndarray:
    """For each class's labels, how the detectors' scores are shared between it and its rivals."""
    seen, scores = given[given.own_share >= 0], np.zeros((classes, classes))
    np.add.at(scores, (seen.label, seen.label), seen.own_share)
    np.add.at(scores, (seen.label, seen.fix_label), 1 - seen.own_share)
    return scores / scores.sum(1, keepdims=True).clip(1)


def twin_classes(given: Cases, classes: list[str]) -> Iterator[Finding]:
    confusion, counts = _confusion(given, len(classes)), np.bincount(given.label, minlength=len(classes))
    own, common = confusion.diagonal(), common_classes(given, len(classes))
    odds = confusion * confusion.T / (np.outer(own, own) + 1e-6) * np.outer(common, common)
    names = [words(name) for name in classes]
    _, spelling = np.unique([" ".join(name) for name in names], return_inverse=True)
    # Digits and signs may be all that tells two names apart, so only case, spacing and plurals are let pass.
    plain = np.array([all(c.isalnum() or c in " _-" for c in name) for name in classes]) & (counts > 0)
    namesakes = (spelling[:, None] == spelling) & np.outer(plain, plain)
    busy = np.bincount(given.image) > 1  # Where two classes could meet at all.
    for a, b in np.argwhere(np.triu((odds >= APART_ODDS) | namesakes, 1)).tolist():
        with_a, with_b = (max_by(given.image, given.label == label, len(busy)) & busy for label in (a, b))
        met, expected = (with_a & with_b).sum(), with_a.sum() * with_b.sum() / max(1, busy.sum())
        apart = expected >= MIN_EXPECTED_MEETINGS and met <= APART_SHARE * expected
        if namesakes[a, b]:
            reason = "their names differ only in spelling"
        elif apart:
            reason = f"the detectors mix them up, and they share {met} images where chance would give {expected:.0f}"
        elif odds[a, b] >= TWIN_ODDS:
            reason = "the detectors can hardly tell them apart"
        else:
            continue
        major, minor = (classes[label] for label in sorted((a, b), key=lambda label: -counts[label]))
        yield Finding(
            "twin_classes",
            f"{classes[a]} and {classes[b]}",
            f"{classes[a]} and {classes[b]} look like two names for one thing: {reason}.",
            f"Merge {minor} into {major}, or write down what sets them apart and label them again.",
            given[np.isin(given.label, (a, b))].bare(),
            classes=(a, b),
        )


def stray_classes(given: Cases, classes: list[str]) -> Iterator[Finding]:
    counts, images = class_counts(given, len(classes))
    for label in np.flatnonzero((counts > 0) & (counts < MIN_CLASS_LABELS)).tolist():
        own = given[given.label == label]
        rivals = np.bincount(own.fix_label[(own.own_share >= 0) & (own.own_share < 0.5)], minlength=len(classes))
        rival = int(rivals.argmax())
        mistaken = rivals[rival] >= ALWAYS * len(own)
        if counts[label] > max(MAX_STRAY_LABELS, MAX_STRAY_SHARE * len(given)) and not mistaken:
            continue
        message = f"{classes[label]} has only {counts[label]} labels, in {images[label]} images."
        remedy = "Delete the class, or label it throughout."
        if looks_alike := rivals[rival] > len(own) / 2:
            message += f" The detectors take {rivals[rival]} of them for {classes[rival]}."
            remedy = f"Rename it to {classes[rival]} if that was meant. If not, delete it or label it throughout."
        fixed = replace(own.bare(), label=np.full(len(own), rival)) if looks_alike else None
        yield Finding("stray_class", classes[label], message, remedy, own.bare(), fixed, classes=(label,))


def _partial(label: int, name: str, message: str, boxes: Boxes, where: str, unlabelled: bool = True) -> Finding:
    remedy = f"Label {name} {where}, or delete the class: as it is, a model learns to pass such objects over."
    return Finding("partial_class", name, message, remedy, boxes.bare(), None, unlabelled, (label,))


def _without_their_wholes(labels: Boxes, classes: list[str]) -> Iterator[Finding]:
    """A class that mostly holds another where it is labelled, as a person does a helmet, and is absent elsewhere."""
    common = common_classes(labels, len(classes))
    i, j = same_image_pairs(labels.image, labels.image)
    holds = (share_inside(labels.xyxy[j], labels.xyxy[i]) > 0.7) & (area(labels.xyxy)[i] > 2 * area(labels.xyxy)[j])
    holds &= labels.label[i] != labels.label[j]
    i, j, counts = i[holds], j[holds], np.bincount(labels.label, minlength=len(classes))
    holders = np.bincount(labels.label[np.unique(i)], minlength=len(classes))
    for whole in np.flatnonzero(common & (holders > MOSTLY * counts)).tolist():
        held = np.unique(j[labels.label[i] == whole])
        part = np.bincount(labels.label[held]).argmax()
        beside = np.isin(labels.image, labels.image[labels.label == whole])
        inside = (labels.label[held] == part).sum() / (beside & (labels.label == part)).sum()
        alone = labels[~beside & (labels.label == part)]
        if inside > MOSTLY and len(alone) >= counts[part] / 4:
            name, images = classes[whole], len(np.unique(labels.image[beside]))
            message = (
                f"{name} is labelled in only {images:,} images. There, {inside:.0%} of the {classes[part]} labels lie "
                f"inside one, and {len(np.unique(alone.image)):,} other images have {classes[part]} and no {name}."
            )
            yield _partial(whole, name, message, alone, "in those images too", unlabelled=False)


def _absent_from_a_part(
    labels: Boxes, found: Predictions, judged: np.ndarray, classes: list[str], groupings: Groupings
) -> Iterator[Finding]:
    found = found[found.score >= CONFIDENT_SCORE]
    i, j = same_image_pairs(found.image, labels.image)
    bare = found[max_by(i, iou(found.xyxy[i], labels.xyxy[j]), len(found)) < 0.3]
    for label in np.flatnonzero(common_classes(labels, len(classes)) & common_classes(bare, len(classes))).tolist():
        own = bare[bare.label == label]
        evidence = np.zeros(len(judged), int)
        evidence[own.image], evidence[labels.image[labels.label == label]] = 1, -1
        if not (part := groupings.locate(evidence * judged, PART_PURITY, MIN_PART_IMAGES)):
            continue
        # False alarms are everywhere. A skipped class shows in this part about as often as it is labelled elsewhere.
        seen_here, labelled_elsewhere = (evidence[part.images & judged] > 0), (evidence[~part.images & judged] < 0)
        if labelled_elsewhere.any() and seen_here.mean() >= labelled_elsewhere.mean() / 3:
            own, name = own[(part.images & (evidence > 0))[own.image]], classes[label]
            message = f"{name} is hardly labelled in {part.name}, where the detectors find {len(own):,} unlabelled."
            yield _partial(label, name, message, own, "there too")


def _skipped_everywhere(labels: Boxes, unlabelled: Cases, classes: list[str]) -> Iterator[Finding]:
    """Only a pretrained detector sees these, for the others learnt to skip them too."""
    sure = unlabelled[unlabelled.outside_vote >= SURE_VOTE]
    i, j = same_image_pairs(sure.image, labels.image)
    near = np.maximum(share_inside(sure.xyxy[i], labels.xyxy[j]), share_inside(labels.xyxy[j], sure.xyxy[i]))
    sure = sure[max_by(i, near * (sure.label[i] == labels.label[j]), len(sure)) < 0.3]
    labelled, skipped = (np.bincount(boxes.label, minlength=len(classes)) for boxes in (labels, sure))
    for label in np.flatnonzero(skipped >= np.maximum(MIN_CLASS_LABELS, MIN_SKIPPED_SHARE * labelled)).tolist():
        name = classes[label]
        message = (
            f"{name} is often skipped: beside its {labelled[label]:,} labels, "
            f"a pretrained detector is sure of {skipped[label]:,} that have none."
        )
        yield _partial(label, name, message, sure[sure.label == label], "throughout, to one rule for small ones")


def partial_classes(
    labels: Boxes, unlabelled: Cases, found: Predictions, judged: np.ndarray, classes: list[str], groupings: Groupings
) -> list[Finding]:
    """At most one finding for each class."""
    by_class: dict[str, Finding] = {}
    for finding in (
        *_absent_from_a_part(labels, found, judged, classes, groupings),
        *_skipped_everywhere(labels, unlabelled, classes),
        *_without_their_wholes(labels, classes),
    ):
        by_class.setdefault(finding.subject, finding)
    return list(by_class.values())
