"""The binder makes every write to Kubernetes. It never acts on anything uncommitted."""
