"""Camera projection, the floor and its grid, occlusion, visibility and bounding boxes."""
