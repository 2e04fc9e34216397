command: convert
dataset: s3://my-bucket/roads
to: coco
out: s3://my-bucket/roads-coco
