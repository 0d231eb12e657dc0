# WebDataset shards of labelled photos. For your own:
#   ./spark-submit.sh conf/tar.yaml --source 's3://bucket/train-{000..099}.tar' --output output/photos
source:
  type: tar
  url: ../data/tar/digits-{00..02}.tar.gz   # relative paths start at this file
  fields:
    key: __key__
    image: {from: [jpg, jpeg, png, webp]}   # for one size: give it in the shape, and add `fit: crop` here
    label: cls
schema:
  name: Photos
  fields:
    key: {dtype: str}
    image: {dtype: uint8, shape: [null, null, 3], codec: jpeg, quality: 90}
    label: {dtype: int64}
output:
  url: ../output/tar
  mode: create
max_rejects: 0
