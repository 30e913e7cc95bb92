"""The packaged settings: `default.yaml`, and one file for each environment."""
