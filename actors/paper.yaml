# The paper's procedure, as `--profile paper` runs it: three detectors, cross-validated, and frames deleted.
detectors:
  - {kind: detectron2, model: faster-rcnn, backbone: resnet50, epochs: 12}
  - {kind: detectron2, model: retinanet, backbone: resnet50, epochs: 12}
  - {kind: detectron2, model: fcos, backbone: resnet50, epochs: 12}
settings: {policy: drop, target: 0.95, rounds: 5, folds: 3}
