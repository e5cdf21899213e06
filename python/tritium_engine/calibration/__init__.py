"""Finds the start of a ladder student, by the method of native/engine/calibration."""
