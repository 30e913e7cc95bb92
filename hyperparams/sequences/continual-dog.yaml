# Continual DMC, which was published with PPO: four tasks, twice.
env: dog-stand
family: published
common:
  task_envs: [dog-stand, dog-walk, dog-run, dog-trot]
  task_steps: 1_000_000
  steps: 8_000_000
