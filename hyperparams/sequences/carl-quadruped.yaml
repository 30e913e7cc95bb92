# Chung et al. (2024), with PPO. The task, walking, and the number of changes are our choice.
env: quadruped-walk
family: published
common:
  task_gravity: [0.3, 1.3]
  task_motors: [0.3, 1.3]
  task_steps: 1_500_000
  steps: 15_000_000
