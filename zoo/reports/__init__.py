"""Turns runs, and other people's curves, into figures and tables."""
