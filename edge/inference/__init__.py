"""Model directories, inference engines, and the detector and classifier that run on them."""
