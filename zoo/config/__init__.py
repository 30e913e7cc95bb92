"""From names, files and flags to the checked settings of a run, on this machine."""
