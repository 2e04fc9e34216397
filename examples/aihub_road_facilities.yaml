# A field mapping for AI Hub's damaged road facilities (지자체 도로부속시설물 파손 데이터):
#
#   {"image": {"id": 1, "file_name": "a.jpg", "width": 1920, "height": 1080},
#    "annotations": [{"id": 1, "image_id": 1, "category_id": 3, "bbox": [407, 288, 42, 18]}]}
#
# Its classes are numbers. --class-map gives them names.
image: image/file_name
width: image/width
height: image/height
objects: annotations
class: category_id
box: bbox
box_format: xywh
units: pixels
