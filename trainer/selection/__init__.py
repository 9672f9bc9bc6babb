"""Task-independent view selector training: Q-learning, its schedule, and camera subset search."""
