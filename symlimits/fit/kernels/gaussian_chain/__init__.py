"""Kalman smoothers."""
