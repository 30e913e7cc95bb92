family: dmc15
