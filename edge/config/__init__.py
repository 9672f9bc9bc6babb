"""The rig file: its schema, loader, editor and template."""
