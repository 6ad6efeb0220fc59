"""Probability calibration, decision thresholds and conformal prediction sets."""
