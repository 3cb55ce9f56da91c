"""How teams share a cluster: groups, queues, their accounts, and who may be evicted for whom."""
