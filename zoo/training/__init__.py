"""The two training loops, and all that starts, stops and evaluates them."""
