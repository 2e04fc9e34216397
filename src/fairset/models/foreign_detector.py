"""A pretrained transformers detector that the user names."""

import functools
from collections.abc import Sequence

import numpy as np
import torch
import transformers
from PIL import Image

from fairset.data.opinions import Predictions
from fairset.errors import InputError
from fairset.models.detectors import Opinion, Photo, as_detections, scaled
from fairset.models.device import autocast, device
from fairset.models.encoder import batches_of_one_shape
from fairset.models.layers import keep_outputs_exact
from fairset.models.profiles import PretrainedProfile
from fairset.models.weights import weights_folder

MIN_SCORE = 0.1


def class_names(name: str) -> list[str]:
    names = transformers.AutoConfig.from_pretrained(weights_folder(name, "preprocessor_config.json")).id2label
    return [names.get(label, str(label)) for label in range(max(names) + 1)]


class ForeignDetector:
    def __init__(self, name: str) -> None:
        transformers.logging.disable_progress_bar()
        folder = weights_folder(name, "preprocessor_config.json")
        try:
            self.prepare = transformers.AutoImageProcessor.from_pretrained(folder)
            self.network = transformers.AutoModelForObjectDetection.from_pretrained(folder).eval().to(device())
        except (OSError, ValueError) as error:
            raise InputError(f"{name} is not an object detector that transformers can load.") from error
        self.network.to(memory_format=torch.channels_last)
        keep_outputs_exact(self.network)

    def detect(self, image: Image.Image) -> Predictions:
        """At the detector's own input size."""
        return self.detect_batch([image], [image.size[::-1]])[0]

    @torch.inference_mode()
    def detect_batch(self, images: list, sizes: list[tuple[int, ...]], **preparation: bool) -> list[Predictions]:
        """`sizes` are the heights and widths that the boxes should refer to."""
        with autocast():
            output = self.network(**self.prepare(images, return_tensors="pt", **preparation).to(device()))
        predictions = []
        for found in self.prepare.post_process_object_detection(output, MIN_SCORE, sizes):
            xyxy, score = (found[name].float().cpu().numpy() for name in ("boxes", "scores"))
            predictions.append(Predictions(np.zeros(len(score), np.int64), xyxy, found["labels"].cpu().numpy(), score))
        return predictions


shared_detector = functools.cache(ForeignDetector)


class PretrainedVoter:
    """Gives a pretrained detector's finds in the data set's classes."""

    def __init__(self, profile: PretrainedProfile, classes: list[str]) -> None:
        self.detector, self.pixels = shared_detector(profile.model), profile.input_size**2
        theirs = class_names(profile.model)
        self.matches = np.array([[name in profile.classes.get(ours, ()) for ours in classes] for name in theirs])
        self.batch = 8 if device().type == "cuda" else 1  # A CPU gains nothing from more.
        # Detectors with a fixed input, such as RT-DETR, are scaled to it by their own processor.
        self.fixed_input = self.detector.prepare.size.get("height") is not None

    def examine(self, photos: Sequence[Photo]) -> list[Opinion]:
        images, scales = zip(*(scaled(photo.content(), self.pixels) for photo in photos), strict=True)
        opinions: dict[int, Opinion] = {}
        for rows in batches_of_one_shape(images, self.batch):
            batch, sizes = [images[row] for row in rows], [tuple(images[row].shape[1:]) for row in rows]
            predictions = self.detector.detect_batch(batch, sizes, do_resize=self.fixed_input)
            for row, found in zip(rows, predictions, strict=True):
                box, label = self.matches[found.label].nonzero()
                opinions[row] = as_detections(found.xyxy[box] / scales[row], label, found.score[box]), None
        return [opinions[row] for row in range(len(photos))]
