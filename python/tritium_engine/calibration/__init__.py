"""Computes a ladder student's initial weights, by the same method as native/engine/calibration."""
