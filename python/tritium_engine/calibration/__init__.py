"""Computes a ladder or block student's start, by the same method as native/engine/calibration."""
