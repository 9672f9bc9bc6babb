"""Recording from live cameras: synchronized video for detection, and object views for classification."""
