"""Camera calibration: from annotated floor points, from checkerboard images, or from other tools' files."""
