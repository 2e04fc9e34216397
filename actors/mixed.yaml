# One detector of each kind, for `--profile actors/mixed.yaml`.
detectors:
  - kind: heads
  - kind: detectron2
    model: faster-rcnn
    # Your own YAML config and weights take the place of `model`. Paths are relative to this file, or URIs.
    # config: my_config.yaml
    # weights: s3://my-bucket/model_final.pth
    overrides: {MODEL.RPN.POST_NMS_TOPK_TEST: 500}
  - kind: transformers
    model: facebook/detr-resnet-50
