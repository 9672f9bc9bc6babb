"""Multi-object tracking on the floor plane, with zone occupancy and line crossing counts."""
