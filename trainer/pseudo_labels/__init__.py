"""Pseudo-labels: floor positions for an unlabeled recording, fused from a pretrained 2D person detector's boxes."""
