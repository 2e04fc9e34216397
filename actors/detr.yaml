# A pretrained voter beside the heads, with your classes on the left and the detector's on the right.
# Without `classes` they are matched by name, as in `--profile detr`.
detectors:
  - kind: transformers
    model: facebook/detr-resnet-50
    input_size: 640
    classes:
      pedestrian: person
      vehicle: [car, truck, bus]
