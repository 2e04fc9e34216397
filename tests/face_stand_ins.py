"""ONNX networks with YuNet's and SFace's inputs and outputs. A face is a patch below a magenta mark."""

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

STRIDES, FACE = (8, 16, 32), 56
# Where SFace expects the eyes, the nose and the mouth's corners in its 112 pixels.
LANDMARKS = torch.tensor([38.3, 51.7, 73.5, 51.5, 56.0, 71.7, 41.5, 92.4, 70.7, 92.2]) * FACE / 112


class Detector(torch.nn.Module):
    def forward(self, bgr):
        magenta = bgr[:, :1] + bgr[:, 2:] - 2 * bgr[:, 1:2]
        scores = [(F.avg_pool2d(magenta, stride) - 500).sigmoid().reshape(1, -1, 1) for stride in STRIDES]
        boxes = [score * 0 + torch.tensor([3.5, 4.5, 2, 2]) for score in scores]
        points = [score * 0 + (LANDMARKS + torch.tensor([0, 8] * 5)) / 8 for score in scores]
        return (*scores, *(score * 0 + 1 for score in scores), *boxes, *points)


class Matcher(torch.nn.Module):
    def forward(self, face):
        return (F.avg_pool2d(face, 14) - 127).flatten(1)


def write_face_models(folder):
    names = [f"{part}_{stride}" for part in ("cls", "obj", "bbox", "kps") for stride in STRIDES]
    files = {"face_detector": str(folder / "detector.onnx"), "face_matcher": str(folder / "matcher.onnx")}
    options = {"input_names": ["input"], "dynamo": False}
    sizes = {"input": {2: "height", 3: "width"}}
    picture = torch.zeros(1, 3, 64, 64)
    torch.onnx.export(Detector(), picture, files["face_detector"], output_names=names, dynamic_axes=sizes, **options)
    torch.onnx.export(Matcher(), torch.zeros(1, 3, 112, 112), files["face_matcher"], **options)
    return files


def with_face(image, person, x, y):
    """`x` and `y` are multiples of 8."""
    blocks = np.random.default_rng(person).integers(20, 235, (8, 8, 3), np.uint8)
    image.paste(Image.fromarray(blocks).resize((FACE, FACE), Image.NEAREST), (x, y + 8))
    image.paste("magenta", (x, y, x + 8, y + 8))
    return image
