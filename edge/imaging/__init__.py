"""Image I/O, scaling, preprocessing and annotation."""
