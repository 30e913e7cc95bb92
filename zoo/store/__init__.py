"""A run's folder: its checkpoint, tables and provenance."""
