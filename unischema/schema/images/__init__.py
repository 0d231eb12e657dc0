"""Image files and pixels: what the codec, the writer and the reader share."""
