"""Finds faces and describes each by a vector, with OpenCV's YuNet and SFace or models like them."""

import functools
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from fairset.errors import InputError
from fairset.models.weights import weights_file

DETECTOR = "opencv/face_detection_yunet/face_detection_yunet_2023mar.onnx"
MATCHER = "opencv/face_recognition_sface/face_recognition_sface_2021dec.onnx"
MAX_PIXELS = 1280 * 960
# Below YuNet's usual 0.9: a face that is missed is never compared.
MIN_SCORE = 0.6


class FaceReader:
    def __init__(self, detector: Path, matcher: Path) -> None:
        try:
            self.detector = cv2.FaceDetectorYN.create(str(detector), "", (320, 320), MIN_SCORE)
            self.matcher = cv2.FaceRecognizerSF.create(str(matcher), "")
            self.detector.detect(np.zeros((320, 320, 3), np.uint8))
            self.matcher.feature(np.zeros((112, 112, 3), np.uint8))
        except cv2.error as error:
            raise InputError(f"OpenCV can't run {detector.name} and {matcher.name} as face models.") from error

    def describe(self, image: Image.Image) -> list[np.ndarray]:
        """A unit vector for each face."""
        image = image.reduce(int(np.ceil((image.width * image.height / MAX_PIXELS) ** 0.5)))
        pixels = cv2.cvtColor(np.asarray(image), cv2.COLOR_RGB2BGR)
        self.detector.setInputSize(image.size)
        faces = self.detector.detect(pixels)[1]
        vectors = [
            self.matcher.feature(self.matcher.alignCrop(pixels, face)).flatten()
            for face in ([] if faces is None else faces)
        ]
        return [vector / np.linalg.norm(vector) for vector in vectors]


@functools.cache
def face_reader(detector: str, matcher: str) -> FaceReader:
    return FaceReader(weights_file(detector), weights_file(matcher))
