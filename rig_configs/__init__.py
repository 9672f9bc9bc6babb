"""The rig files that are bundled with fewview."""
