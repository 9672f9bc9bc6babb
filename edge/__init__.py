"""Code that runs on the edge device. It never imports torch, `trainer` or `export`."""
