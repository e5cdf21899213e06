RATE = 1e-5
