"""Turns a detectron2 profile into a whole config. detectron2 is imported only when one is asked for."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import yaml

from fairset.data import storage
from fairset.errors import InputError
from fairset.models.pretrained import IMAGENET_MEAN, IMAGENET_STD
from fairset.models.profiles import Detectron2Profile

INSTALL = "micromamba install -c conda-forge detectron2"
BASES = {"faster-rcnn": "Base-RCNN-FPN.yaml", "retinanet": "Base-RetinaNet.yaml", "fcos": "Base-RetinaNet.yaml"}
# Half of detectron2's, because Fairset's input size gives small objects 16 pixels.
ANCHOR_SIDES = (16, 32, 64, 128, 256)
MIN_SCORE, MAX_OBJECTS = 0.05, 300


def _built_in(profile: Detectron2Profile) -> dict[str, Any]:
    """What differs from detectron2's base configs. The ResNet is laid out as timm's, whose weights it starts from."""
    octaves = (0,) if profile.model == "faster-rcnn" else (0, 1 / 3, 2 / 3)
    depth = int(profile.backbone.removeprefix("resnet"))
    return {
        "INPUT.FORMAT": "RGB",
        "MODEL.PIXEL_MEAN": [255 * value for value in IMAGENET_MEAN],
        "MODEL.PIXEL_STD": [255 * value for value in IMAGENET_STD],
        "MODEL.RESNETS.DEPTH": depth,
        "MODEL.RESNETS.RES2_OUT_CHANNELS": 64 if depth == 18 else 256,
        "MODEL.RESNETS.STRIDE_IN_1X1": False,
        "MODEL.ANCHOR_GENERATOR.SIZES": [[side * 2**octave for octave in octaves] for side in ANCHOR_SIDES],
        "MODEL.RETINANET.NORM": "BN",  # detectron2 0.6 tries GN on one channel, which today's torch refuses.
    }


def resolve(profile: Detectron2Profile) -> Detectron2Profile:
    """The profile with its whole config as text."""
    if not (package := find_spec("detectron2")):
        raise InputError(f"{profile.voters[0]} needs detectron2, which is not on PyPI. Install it with `{INSTALL}`.")
    from detectron2.config import get_cfg  # type: ignore[import-not-found]

    for name in filter(None, (profile.config, profile.weights)):
        if not storage.location(name).is_file():
            raise InputError(f"{name}, which the profile names, does not exist.")
    if profile.model:
        file = Path(str(package.origin)).parent / "model_zoo/configs" / BASES[profile.model]
    elif (file := storage.local(storage.location(str(profile.config)))).suffix not in (".yaml", ".yml"):
        raise InputError(f"{profile.config} is not a YAML config. detectron2's Python configs are not supported.")
    values = _built_in(profile) if profile.model else {}
    values |= {"MODEL.MASK_ON": False, "MODEL.KEYPOINT_ON": False, "TEST.DETECTIONS_PER_IMAGE": MAX_OBJECTS}
    values |= {f"MODEL.{head}.SCORE_THRESH_TEST": MIN_SCORE for head in ("ROI_HEADS", "RETINANET")}
    config = get_cfg()
    try:
        config.merge_from_file(str(file))
        config.merge_from_list([part for pair in (values | profile.overrides).items() for part in pair])
    except (AssertionError, KeyError, ValueError, OSError, yaml.YAMLError) as error:
        raise InputError(f"The config of {profile.voters[0]} can't be used: {error}") from None
    return profile.model_copy(update={"resolved": config.dump()})
