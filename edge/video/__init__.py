"""Live video input: packet sources, timestamp synchronization, on-demand decoding and multi-camera alignment."""
