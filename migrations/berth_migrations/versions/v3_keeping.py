"""Snapshots, the retention checkpoint, and the operator's pause."""

from alembic import op

revision = "3"
down_revision = "2"

TABLES = """
CREATE TABLE snapshots (
    position bigint,
    part text,
    batch uuid NOT NULL,
    format integer NOT NULL,
    body bytea NOT NULL,
    PRIMARY KEY (position, part)
);

ALTER TABLE snapshots ALTER body SET STORAGE EXTERNAL;

COMMENT ON COLUMN snapshots.body IS 'gzipped JSON';

CREATE TABLE checkpoint (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    position bigint NOT NULL,
    recorded_at timestamptz NOT NULL,
    pause json
);

CREATE INDEX pause_events ON events (position) WHERE type IN ('scheduling.paused', 'scheduling.resumed')
"""

READER = """
DO $$ BEGIN
    IF to_regrole('berth_reader') IS NOT NULL THEN GRANT SELECT ON snapshots, checkpoint TO berth_reader; END IF;
END $$
"""


def upgrade() -> None:
    for statement in (*TABLES.split(";\n"), READER):
        op.get_bind().exec_driver_sql(statement)
