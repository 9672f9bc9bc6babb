"""Training and evaluation of multi-view object classifiers."""
