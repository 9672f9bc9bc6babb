"""The implementation of `trainer.evaluate` for both tasks."""
