"""Timings and peak memory."""
