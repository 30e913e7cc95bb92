# Shared by Gymnasium's MuJoCo tasks, those without a file of their own included.
common:
  steps: 1_000_000
  replay_ratio: 4
