"""Domain-independent utilities: files, hashing, the allocator, signals and pydantic base classes."""
