# Heavy priming (Nikishin et al., 2022): 100,000 updates on the first 100 transitions.
env: quadruped-run
common:
  steps: 1_000_000
  replay_ratio: 1
  warmup_steps: 100
  priming_updates: 100_000

redq: &redq # one update of the actor for each step
  actor_delay: 1
droq: *redq
