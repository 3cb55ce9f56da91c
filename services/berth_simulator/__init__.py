"""Runs the real deciding code with log and cluster in memory."""
