"""Each leader's list of problems."""

from alembic import op

revision = "4"
down_revision = "3"

TABLES = """
CREATE TABLE reports (
    service text PRIMARY KEY,
    epoch bigint NOT NULL,
    body json NOT NULL
)
"""

READER = """
DO $$ BEGIN
    IF to_regrole('berth_reader') IS NOT NULL THEN GRANT SELECT ON reports TO berth_reader; END IF;
END $$
"""


def upgrade() -> None:
    for statement in (*TABLES.split(";\n"), READER):
        op.get_bind().exec_driver_sql(statement)
