"""`zoo bench`: the standard suite, its scores and the leaderboard."""
