# A task of the R3 paper, whose Tables 1 to 5 are in default.yaml.
family: dmc15
