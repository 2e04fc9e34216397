"""Tags a picture with ImageNet's classes, for captions."""

import numpy as np
import torch
from PIL import Image
from timm.data import ImageNetInfo

from fairset.models.embedder import squares
from fairset.models.pretrained import load_timm, normalise

TAGGER = "timm/resnet50.a1_in1k"
MAX_TAGS, MIN_PROBABILITY = 5, 0.01


class Tagger:
    def __init__(self, keep: list[str]) -> None:
        """A word of `keep` is the tag for every class that has it in one of its names."""
        self.network, names = load_timm(TAGGER), ImageNetInfo().label_descriptions()
        words = [f" {name.lower().replace(',', ' ')} " for name in names]
        self.classes = {tag: [n for n, name in enumerate(words) if f" {tag.lower()} " in name] for tag in keep}

    @torch.inference_mode()
    def tags(self, image: Image.Image) -> list[str]:
        chances = self.network(normalise(squares([np.asarray(image)], 224)))[0].float().softmax(0)
        scores = {tag: float(chances[classes].sum()) for tag, classes in self.classes.items()}
        return sorted((tag for tag in scores if scores[tag] >= MIN_PROBABILITY), key=lambda tag: -scores[tag])[
            :MAX_TAGS
        ]
