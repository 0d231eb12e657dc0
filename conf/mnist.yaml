# The slice of MNIST that ships here. For all of it:
#   ./spark-submit.sh --source output/idx --set source.download=true --output output/mnist-full
source:
  type: mnist
  url: ../data/mnist          # relative paths start at this file
schema:
  name: Mnist
  fields:
    idx: {dtype: int64}
    digit: {dtype: int64}
    image: {dtype: uint8, shape: [28, 28], codec: ndarray}
output:
  url: ../output/mnist        # gets train/ and test/
  mode: create
