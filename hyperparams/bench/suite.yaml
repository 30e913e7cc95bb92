# What `zoo bench` runs. A change to any of these sequences needs a new version and new scores.
version: 1
seeds: [0, 1, 2, 3, 4, 5, 6, 7]
quick_seeds: [0, 1]
# The late returns that score 0 and 1, from `results/leaderboard.py anchors`
sequences:
  permuted-pendulum: {random: -1231, fresh: -362.8}
  permuted-cartpole: {random: 15.53, fresh: 100.9}
  drifting-pendulum: {random: -1231, fresh: -788.5}
  steady-cheetah: {random: 3.284, fresh: 74.39}
