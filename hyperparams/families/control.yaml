# Shared by all DeepMind Control tasks. Their episodes never terminate, so one critic is enough.
simba: &simba
  action_repeat: 2
  warmup_steps: 10_000
  critics: 1
simba-v2:
  <<: *simba
  decay_updates: 990_000 # the paper's million frames, however long the run is
