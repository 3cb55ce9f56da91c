"""Each leader's list of problems and its clock, and views that no single object can break."""

from alembic import op

from berth_migrations.versions import v2_audit

revision = "4"
down_revision = "3"

TABLES = """
CREATE TABLE reports (
    service text PRIMARY KEY,
    epoch bigint NOT NULL,
    body json NOT NULL
);

-- How far the leader's time is ahead of the database's clock.
ALTER TABLE leaders ADD skew_ms bigint
"""

# No stamp is ever before the last one, so a jump of the database's clock would outlast itself.
# The leader's time bounds it.
APPEND = v2_audit.APPEND.replace("CREATE FUNCTION", "CREATE OR REPLACE FUNCTION").replace(
    "greatest(clock_timestamp(),",
    """greatest(
        least(clock_timestamp(), (
            SELECT to_timestamp(new_now_ms / 1000.0 + 30) FROM leaders
            WHERE service = new_writer AND skew_ms IS NOT NULL
        )),""",
)

VIEWS = r"""
-- A body may spell NUL, which `json` stores and then refuses to take apart. Escaped backslashes are put aside first.
CREATE FUNCTION audit.readable(body json) RETURNS json LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$
    SELECT CASE WHEN strpos(body::text, E'\\u0000') = 0 THEN body
    ELSE replace(replace(body::text, E'\\\\', E'\\u005c'), E'\\u0000', E'\\\\x00')::json END
$$;

CREATE OR REPLACE VIEW audit.events AS
SELECT position, recorded_at, type, about, audit.readable(body) AS body FROM events;

-- The sum of a pod's containers can exceed any one amount's limit.
CREATE OR REPLACE VIEW audit.allocations AS
SELECT position, pod_uid, namespace, pod, queue, node, tstzrange(opened_at, released_at) AS during,
       opened_at, bound_at, released_at, release_reason,
       least(coalesce((resources -> 'cpu')::numeric, 0), 9223372036854775807)::bigint AS cpu_milli,
       least(coalesce((resources -> 'memory')::numeric, 0), 9223372036854775807)::bigint AS memory_bytes,
       resources, assumed
FROM allocations WHERE state <> 'held' AND release_reason IS DISTINCT FROM 'hold-ended';

CREATE OR REPLACE VIEW audit.evictions AS
SELECT ordered.position, ordered.recorded_at AS ordered_at, ordered.about AS pod_uid,
       split_part(ordered.body ->> 'victim', '/', 1) AS namespace, split_part(ordered.body ->> 'victim', '/', 2) AS pod,
       ordered.body ->> 'claimant' AS claimant, ordered.body ->> 'rule' AS rule, ordered.body ->> 'why' AS why,
       CASE WHEN next.type = 'pod.evicted' THEN next.recorded_at END AS evicted_at
FROM audit.events AS ordered LEFT JOIN LATERAL (
    SELECT type, recorded_at FROM events
    WHERE about = ordered.about AND position > ordered.position
      AND type IN ('pod.evicted', 'eviction.refused', 'eviction.ordered')
    -- The sum keeps the planner from walking the log in order.
    ORDER BY position + 0 LIMIT 1
) AS next ON true
WHERE ordered.type = 'eviction.ordered'
"""

READER = """
DO $$ BEGIN
    IF to_regrole('berth_reader') IS NOT NULL THEN GRANT SELECT ON reports TO berth_reader; END IF;
END $$
"""


def upgrade() -> None:
    for statement in (*TABLES.split(";\n"), APPEND, *VIEWS.split(";\n"), READER):
        op.get_bind().exec_driver_sql(statement)
