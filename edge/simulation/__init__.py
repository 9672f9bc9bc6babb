"""A crowd simulator that renders synthetic video for any detection rig."""
