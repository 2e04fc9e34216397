# A field mapping for AI Hub's traffic light and road sign images (신호등/도로표지판 인지 영상):
#
#   {"image": {"filename": "s01.jpg", "imsize": [1280, 720]},
#    "annotation": [{"class": "traffic_light", "box": [407, 288, 449, 306], "type": "car"}]}
image: image/filename
size: image/imsize
objects: annotation
class: class
box: box
box_format: xyxy
units: pixels
