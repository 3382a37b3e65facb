"""Training and evaluation: handlers, loss, calibration, the baseline and the run directory."""
