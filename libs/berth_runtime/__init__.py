"""What every service runs on: the loop, leadership, configuration and telemetry."""
