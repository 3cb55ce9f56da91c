"""Access to the Kubernetes API, on raw bytes."""
