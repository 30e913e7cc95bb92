# `make demo`: small networks and a short period, so that R3 resets five times in three minutes.
steps: 24_000
warmup_steps: 2_000
replay_ratio: 4
hidden_units: 128
batch_size: 128
period: 16_000
eval_every: 3_000
eval_episodes: 3
intervention_episodes: 1
