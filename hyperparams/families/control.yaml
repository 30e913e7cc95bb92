# Shared by all DeepMind Control tasks. Their episodes never terminate, so one critic is enough.
simba: &simba
  action_repeat: 2
  warmup_steps: 10_000
  critics: 1
simba-v2: *simba
