"""What leaves the zoo: an agent as one file, and a trained policy."""
