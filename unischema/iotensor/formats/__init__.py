"""One module for each format. Each opens a file as columns, and knows nothing of indexing or TensorFlow."""
