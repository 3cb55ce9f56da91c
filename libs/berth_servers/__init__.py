"""Fetches and runs local servers: Postgres, NATS and a Kubernetes control plane."""
