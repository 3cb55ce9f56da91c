"""An aggregated Kubernetes API that answers `kubectl berth`, within the caller's own rights."""
