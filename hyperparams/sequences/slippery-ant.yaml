# Dohare et al. (2024), with PPO. Ant's own friction is 1, so the factor is the coefficient.
env: Ant-v5
family: published
common:
  task_friction: [0.02, 2]
  task_factors: log-uniform
  task_steps: 2_000_000
  steps: 20_000_000
