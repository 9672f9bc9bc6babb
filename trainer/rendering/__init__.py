"""Renders meshes and point clouds as multi-view classification datasets."""
