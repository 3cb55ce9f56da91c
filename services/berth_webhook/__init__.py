"""The optional mutating webhook. It keeps no state, and needs neither Postgres nor NATS."""
