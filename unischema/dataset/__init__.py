"""The on-disk format: manifests, index files, the commit and publishing."""
