command: synth
include: actors/sd15.yaml
dataset: s3://my-bucket/site-photos
out: s3://my-bucket/runs/site-synth
prompt: "a worker in a {white|yellow|blue} helmet on a building site"
negative_prompt: drawing, blurry, deformed
edit: "make it {rainy|foggy|night|sunny}"
count: 5500
