"""Ties a run to the user's own code and data, so that results of other code are never mixed in."""
