"""The event log: Postgres is the record, NATS the carrier."""
