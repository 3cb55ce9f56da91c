"""The log, its leaders and the allocations."""

from alembic import op

revision = "1"
down_revision = None

TABLES = """
CREATE TABLE log_head (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    position bigint NOT NULL,
    batch uuid
);

INSERT INTO log_head (position) VALUES (0);

CREATE TABLE leaders (
    service text PRIMARY KEY,
    epoch bigint NOT NULL,
    holder uuid NOT NULL,
    process text NOT NULL,
    position bigint NOT NULL,
    expires_at timestamptz NOT NULL
);

CREATE TABLE batches (
    first_position bigint PRIMARY KEY,
    last_position bigint NOT NULL UNIQUE,
    id uuid NOT NULL,
    previous uuid,
    writer text NOT NULL,
    epoch bigint NOT NULL,
    seen_position bigint NOT NULL,
    now_ms bigint NOT NULL,
    decision_version integer NOT NULL,
    format integer NOT NULL,
    recorded_at timestamptz NOT NULL
);

CREATE TABLE events (
    position bigint PRIMARY KEY,
    recorded_at timestamptz NOT NULL,
    type text NOT NULL,
    -- Not jsonb, which reorders keys: a reader must fold the same bytes from here as from NATS.
    body json NOT NULL
);

CREATE INDEX sync_events ON events (type, position) WHERE type IN ('sync.requested', 'ledger.synced');

CREATE TABLE allocations (
    position bigint PRIMARY KEY,
    pod_uid text NOT NULL,
    namespace text NOT NULL,
    pod text NOT NULL,
    pod_group text,
    queue text,
    node text NOT NULL,
    state text NOT NULL CHECK (state IN ('held', 'committed', 'bound', 'released')),
    resources jsonb NOT NULL,
    devices jsonb NOT NULL,
    assumed boolean NOT NULL,
    opened_at timestamptz NOT NULL,
    bound_at timestamptz,
    released_at timestamptz,
    release_reason text
);

CREATE UNIQUE INDEX one_open_allocation_per_pod ON allocations (pod_uid) WHERE released_at IS NULL
"""

# One statement, so a writer that freezes half way cannot keep the head row locked.
APPEND = """
CREATE FUNCTION append_batch(
    new_id uuid, new_writer text, new_epoch bigint, new_holder uuid, seen bigint, seen_id uuid,
    new_now_ms bigint, new_version integer, new_format integer, retry boolean,
    types text[], bodies text[], changes json,
    OUT first bigint, OUT before uuid
) LANGUAGE plpgsql AS $$
DECLARE
    head log_head;
    stamp timestamptz;
BEGIN
    SELECT * INTO head FROM log_head FOR UPDATE;
    IF retry THEN
        SELECT first_position, previous INTO first, before FROM batches
        WHERE first_position > seen AND id = new_id;
        IF FOUND THEN RETURN; END IF;
    END IF;
    IF seen > 0 AND NOT EXISTS (SELECT FROM batches WHERE last_position = seen AND id = seen_id) THEN
        RAISE 'the batch that ends at position % is no longer stored', seen USING ERRCODE = 'BE002';
    END IF;
    -- The lock makes a takeover wait for this append, so the next leader cannot miss it.
    PERFORM FROM leaders WHERE service = new_writer AND epoch = new_epoch AND holder = new_holder FOR SHARE;
    IF NOT FOUND THEN
        RAISE 'epoch % of % is over', new_epoch, new_writer USING ERRCODE = 'BE001';
    END IF;

    first := head.position + 1;
    before := head.batch;
    stamp := clock_timestamp();
    UPDATE log_head SET position = head.position + cardinality(types), batch = new_id;
    INSERT INTO batches VALUES (
        first, head.position + cardinality(types), new_id, before,
        new_writer, new_epoch, seen, new_now_ms, new_version, new_format, stamp
    );
    INSERT INTO events
    SELECT head.position + number, stamp, type, body::json
    FROM unnest(types, bodies) WITH ORDINALITY AS event (type, body, number);

    IF changes IS NULL THEN RETURN; END IF;
    UPDATE allocations SET state = 'released', released_at = stamp, release_reason = closed.value
    FROM json_each_text(changes -> 'closed') AS closed
    WHERE pod_uid = closed.key AND released_at IS NULL;
    INSERT INTO allocations
    SELECT first + index, pod_uid, namespace, pod, pod_group, queue, node, state, resources, devices, assumed,
           stamp, CASE WHEN state = 'bound' THEN stamp END
    FROM json_to_recordset(changes -> 'opened') AS opened (
        index integer, pod_uid text, namespace text, pod text, pod_group text, queue text, node text,
        state text, resources jsonb, devices jsonb, assumed boolean
    );
    UPDATE allocations SET state = 'bound', bound_at = stamp
    WHERE pod_uid = ANY (ARRAY(SELECT json_array_elements_text(changes -> 'bound'))) AND released_at IS NULL;
END
$$
"""


def upgrade() -> None:
    for statement in (*TABLES.split(";\n"), APPEND):
        op.get_bind().exec_driver_sql(statement)
