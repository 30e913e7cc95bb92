"""The fast update: tracing, guarding, compiling and checking it."""
