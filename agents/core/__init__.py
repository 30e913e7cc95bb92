"""What the learners and the methods are built from."""
