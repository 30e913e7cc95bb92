# Shared by the sequences that were published with PPO. These settings of SAC are our choice.
common:
  replay_ratio: 1
  eval_every: 50_000

redq: &redq # one update of the actor for each step
  actor_delay: 1
droq: *redq
