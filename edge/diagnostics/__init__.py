"""Diagnostics of a rig's cameras, broker and calibration, for `edge.check`."""
