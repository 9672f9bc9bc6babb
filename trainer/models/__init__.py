"""Neural network modules and their architecture configs."""
