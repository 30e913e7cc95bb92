# Continual DMC, which was published with PPO: two tasks, three times.
env: quadruped-walk
family: published
common:
  task_envs: [quadruped-walk, quadruped-run]
  task_steps: 1_000_000
  steps: 6_000_000
