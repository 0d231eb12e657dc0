# Class folders of photos, below train/ and val/. For your own, without splits:
#   ./spark-submit.sh conf/images.yaml --source ~/photos --set source.splits=null --output output/photos
source:
  type: images
  url: ../data/images         # relative paths start at this file
  splits: [train, val]
  # fields: {image: {fit: crop}}   for one size, which the shape then gives
schema:
  name: Photos
  fields:
    path: {dtype: str}
    image: {dtype: uint8, shape: [null, null, 3], codec: jpeg, quality: 90}
    label: {dtype: int64}
output:
  url: ../output/images       # gets train/ and val/
  mode: create
  shuffle_seed: 0             # mixes the classes, which folders keep apart
max_rejects: 0
