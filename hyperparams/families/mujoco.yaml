# Shared by Gymnasium's MuJoCo tasks, those without a file of their own included.
common:
  steps: 1_000_000
  replay_ratio: 4

simba:
  discount: 0.995
simba-v2:
  discount: 0.995
  replay_ratio: 1
