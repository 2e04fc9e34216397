"""Answers ScoreImages with a clean run's model."""

import textwrap
from pathlib import Path

import numpy as np

from fairset.data import storage
from fairset.data.boxes import Boxes, area, clip
from fairset.data.images import UnreadableImage
from fairset.data.opinions import Predictions
from fairset.duplicates.store import Glimpse
from fairset.labels import policy
from fairset.labels.kinds import KINDS, MISSING, SPURIOUS
from fairset.labels.model import CleaningModel
from fairset.labels.verdict import Issues, frame_scores
from fairset.serve import limits
from fairset.serve.catalogue import Collection, Run
from fairset.serve.checks import invalid, item_error, require_short, shown
from fairset.serve.duplicates import open_index
from fairset.serve.pictures import as_box, glimpse_of
from fairset.v1 import fairset_pb2 as pb

# No fold trained on an image from outside the run. Always the same one judges it, so that its copies score alike.
FOLD_FOR_NEW_IMAGES = 0
MIN_PROPOSAL_SCORE = 0.3
CLASS_LIST_CHARACTERS = 300
BLANK_IMAGE = b"P5 32 32 255 " + bytes(32 * 32)


class RunImages:
    """Knows the images of a run again, and so which fold's models never saw one."""

    def __init__(self, model: Path) -> None:
        images = storage.read_table(model / "images.parquet", columns=["image", "sha256", "fold"]).to_pydict()
        self.by_digest = dict(zip(images["sha256"], images["image"], strict=True))
        self.fold = dict(zip(images["image"], images["fold"], strict=True))
        self.trained_on = open_index(Collection(model / "index", writable=False))

    def recognise(self, glimpse: Glimpse) -> str | None:
        if name := self.by_digest.get(glimpse.digest):
            return name
        # Alone, because in a batch the encoder's rounding would depend on the other images.
        (matches,) = self.trained_on.matches(self.trained_on.probes([glimpse]))
        return matches[0].id if matches else None


class Scorer:
    """Use it from the thread that made it."""

    def __init__(self, run: Run) -> None:
        self.version = run.version
        self.model = CleaningModel.load(run.folder / "model")
        self.run_images = RunImages(run.folder / "model")
        self.class_numbers = {name: number for number, name in enumerate(self.model.classes)}
        # Loads the networks, so that the first caller does not wait for them.
        none = Boxes(np.zeros(0, int), np.zeros((0, 4), np.float32), np.zeros(0, int))
        for fold in range(self.model.folds):
            self.model.judge_image(BLANK_IMAGE, none, none, fold)

    def describe(self) -> pb.ScoringModel:
        judged = [name for name, judged in zip(self.model.classes, self.model.judges.classes, strict=True) if judged]
        return pb.ScoringModel(version=self.version, classes=self.model.classes, judged_classes=judged)

    def score(self, request: pb.ScoreImagesRequest) -> pb.ScoreImagesResponse:
        """The networks see one image at a time, as in the job, so no result depends on another image."""
        response = pb.ScoreImagesResponse(model_version=self.version)
        for position, image in enumerate(request.images):
            try:
                response.results.append(self._score(image, request.mode == request.MODE_PROPOSE))
            except Exception as error:
                response.results.add(id=image.id, error=item_error(position, error))
        return response

    def _score(self, image: pb.LabelledImage, propose: bool) -> pb.ImageScore:
        require_short("id", image.id)
        if propose and image.labels:
            raise invalid("labels", "MODE_PROPOSE takes images without labels")
        glimpse = glimpse_of(image.content)
        if max(glimpse.size) > limits.ASPECT_RATIO * min(glimpse.size):
            raise invalid("content", f"one side is more than {limits.ASPECT_RATIO} times the other")
        given = self._labels(image, glimpse.size)
        ignore = np.array([label.ignore for label in image.labels], bool)
        run_image = self.run_images.recognise(glimpse)
        fold = self.run_images.fold[run_image] if run_image else FOLD_FOR_NEW_IMAGES
        try:
            issues, objects = self.model.judge_image(image.content, given[~ignore], given[ignore], fold)
        except UnreadableImage as error:
            raise invalid("content", str(error)) from None
        result = pb.ImageScore(id=image.id, run_image=run_image)
        if propose:
            result.proposals.extend(self._proposals(objects, glimpse.size))
            return result
        result.quality = frame_scores(issues, 1)[0]
        result.flagged = result.quality < policy.FRAME_THRESHOLD
        result.issues.extend(self._issues(issues, np.flatnonzero(~ignore)))
        result.unjudged_labels.extend(np.flatnonzero(~ignore & ~self.model.judges.classes[given.label]).tolist())
        return result

    def _labels(self, image: pb.LabelledImage, size: tuple[int, int]) -> Boxes:
        if len(image.labels) > limits.LABELS_PER_IMAGE:
            raise invalid("labels", f"expected at most {limits.LABELS_PER_IMAGE}, got {len(image.labels)}")
        edges = np.array([(b.x1, b.y1, b.x2, b.y2) for b in (label.box for label in image.labels)]).reshape(-1, 4)
        xyxy = clip(edges, np.array(size)).astype(np.float32)
        usable = np.isfinite(edges).all(1) & (area(xyxy) > 0)
        for number, label in enumerate(image.labels):
            if label.name not in self.class_numbers and not label.ignore:
                known = textwrap.shorten(", ".join(self.model.classes), CLASS_LIST_CHARACTERS, placeholder=" ...")
                raise invalid(f"labels[{number}].name", f"expected one of {known}; got {shown(label.name)}")
            if not usable[number]:
                expected = f"x1 < x2 and y1 < y2, in pixels on the {size[0]}×{size[1]} image"
                raise invalid(f"labels[{number}].box", f"expected {expected}; got {edges[number].tolist()}")
        classes = np.array([self.class_numbers.get(label.name, 0) for label in image.labels], int)
        return Boxes(np.zeros(len(xyxy), int), xyxy, classes)

    def _label(self, label: int, xyxy: np.ndarray) -> pb.Label:
        return pb.Label(name=self.model.classes[label], box=as_box(xyxy))

    def _issues(self, issues: Issues, positions: np.ndarray) -> list[pb.Issue]:
        """`positions` says where each judged label stands in the request."""
        issues = issues[np.argsort(-issues.probability, kind="stable")]
        flagged = policy.flagged(issues)
        return [
            pb.Issue(
                kind=KINDS[kind],
                probability=issues.probability[n],
                flagged=bool(flagged[n]),
                label_index=None if kind == MISSING else positions[issues.source[n]],
                label=self._label(issues.label[n], issues.xyxy[n]),
                fix=None if kind == SPURIOUS else self._label(issues.fix_label[n], issues.fix_xyxy[n]),
                fix_probability=issues.certainty[n],
            )
            for n, kind in enumerate(issues.kind)
        ]

    def _proposals(self, objects: Predictions, size: tuple[int, int]) -> list[pb.Detection]:
        xyxy = clip(objects.xyxy, np.array(size))
        return [
            pb.Detection(name=self.model.classes[objects.label[n]], box=as_box(xyxy[n]), score=objects.score[n])
            for n in np.argsort(-objects.score, kind="stable")
            if objects.score[n] >= MIN_PROPOSAL_SCORE and area(xyxy[n]) > 0
        ]
