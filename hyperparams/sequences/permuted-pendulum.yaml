# Each task permutes the observations and flips signs, so that all are equally hard. New output
# layers keep stale values out of it: what is left to go wrong is the hidden layers.
env: Pendulum-v1
family: small
common:
  task_steps: 2_000
  steps: 60_000
  warmup_steps: 200
  task_observations: permute
  task_actions: permute
  task_keeps_heads: false
  task_keeps_temperature: false
