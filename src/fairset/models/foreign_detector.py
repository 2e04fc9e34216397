"""A pretrained transformers detector that the user names."""

import numpy as np
import torch
import transformers
from PIL import Image

from fairset.data.opinions import Predictions
from fairset.errors import InputError
from fairset.models.device import device
from fairset.models.pretrained import weights_folder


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

    @torch.inference_mode()
    def detect(self, image: Image.Image) -> Predictions:
        output = self.network(**self.prepare(image, return_tensors="pt").to(device()))
        (found,) = self.prepare.post_process_object_detection(output, 0.1, [image.size[::-1]])
        xyxy, label, score = (found[name].cpu().numpy() for name in ("boxes", "labels", "scores"))
        return Predictions(np.zeros(len(label), np.int64), xyxy, label, score)
