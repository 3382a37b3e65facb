"""Attacks on an export, their scores and the report."""
