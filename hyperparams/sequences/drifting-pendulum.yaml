# Each task turns the observations a little further, so what was learned is worth keeping.
# Methods are not told when.
env: Pendulum-v1
family: small
common:
  task_steps: 1_200
  steps: 60_000
  warmup_steps: 200
  task_observations: drift
  task_warmup_steps: 50
  task_warmup_random: false
  task_boundaries: hidden
  period: 4_000
