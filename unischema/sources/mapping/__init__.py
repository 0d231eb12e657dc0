"""From the entries of a sample to the cells of a row."""
