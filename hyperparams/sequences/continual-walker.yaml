# Continual DMC, which was published with PPO: three tasks, twice.
env: walker-stand
family: published
common:
  task_envs: [walker-stand, walker-walk, walker-run]
  task_steps: 1_000_000
  steps: 6_000_000
