"""Training and evaluation for the detection task: locating people on a floor."""
