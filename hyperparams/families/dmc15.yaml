# Shared by the 15 DeepMind Control tasks of the SR-SAC paper.
common:
  replay_ratio: 128 # Tables 2 to 4 of the R3 paper
