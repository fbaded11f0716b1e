"""Split, fit, choose, calibrate and compare."""
