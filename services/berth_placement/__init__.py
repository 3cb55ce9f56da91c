"""Placement finds nodes and devices for an offer. It never touches the cluster."""
