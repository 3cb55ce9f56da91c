"""Indexes by object and by time, and the views that outside readers rely on."""

from alembic import op

revision = "2"
down_revision = "1"

# Bodies may spell NUL, which `json` stores and then refuses to take apart.
_BODY = r"replace(body::text, '\u0000', '\u0020')::json"

TABLES = f"""
ALTER TABLE events ADD about text COLLATE "C";

UPDATE events SET about = (
    SELECT CASE
        WHEN starts_with(type, 'node.') THEN 'Node:' || coalesce(it #>> '{{node,name}}', it ->> 'node')
        WHEN starts_with(type, 'fact.') THEN regexp_replace(
            concat(it #>> '{{fact,kind}}', it ->> 'kind', ':', it #>> '{{fact,key}}', it ->> 'key'), '^PodGroup:', '')
        ELSE coalesce(it #>> '{{allocation,pod}}', it #>> '{{pod,uid}}', it ->> 'pod', it ->> 'offer', it ->> 'group')
    END FROM (SELECT {_BODY} AS it) AS parsed
);

CREATE INDEX events_by_object ON events (about) WHERE about IS NOT NULL;
CREATE INDEX stall_events ON events (position) WHERE type IN ('node.stalled', 'node.resumed', 'node.removed');
CREATE INDEX eviction_events ON events (position) WHERE type = 'eviction.ordered';

CREATE TABLE pods (
    uid text COLLATE "C" PRIMARY KEY,
    namespace text NOT NULL,
    name text NOT NULL,
    group_key text COLLATE "C" NOT NULL,
    group_name text NOT NULL,
    first_seen_at timestamptz NOT NULL
);

INSERT INTO pods
SELECT DISTINCT ON (about) about, pod ->> 'namespace', pod ->> 'name',
       concat(pod ->> 'namespace', '/', coalesce(linked, automatic)),
       coalesce(nullif(linked, automatic), split_part(pod #>> '{{member,owner}}', '/', 2), pod ->> 'name'),
       min(recorded_at) OVER (PARTITION BY about)
FROM events, LATERAL (SELECT {_BODY} -> 'pod' AS pod) AS parsed, LATERAL (
    SELECT pod #>> '{{member,group}}' AS linked,
           'podgroup-' || coalesce(pod #>> '{{member,owner_uid}}', about) AS automatic
) AS names
WHERE type = 'pod.observed' ORDER BY about, position DESC;

CREATE INDEX pods_by_name ON pods (namespace, name);
CREATE INDEX pods_by_group ON pods (group_name);

ALTER TABLE allocations ADD device_thousandths jsonb NOT NULL DEFAULT '{{}}';

UPDATE allocations SET device_thousandths = coalesce((
    SELECT jsonb_object_agg(
        key, coalesce(({_BODY} #>> ARRAY['allocation', 'shares', key])::bigint, value::bigint * 1000))
    FROM events, jsonb_each_text(resources)
    WHERE events.position = allocations.position AND key ~ '/' AND key !~ '(mem|core)[^/]*$'
      AND key ~* 'gpu|npu|tpu|/mig-|ascend|gaudi|neuron|mlu|dcu'
), '{{}}');

CREATE INDEX allocations_by_time ON allocations USING gist (tstzrange(opened_at, released_at));
CREATE INDEX allocations_by_node ON allocations (node);

DROP FUNCTION append_batch
"""

# One statement, so a writer that freezes half way cannot keep the head row locked.
APPEND = """
CREATE FUNCTION append_batch(
    new_id uuid, new_writer text, new_epoch bigint, new_holder uuid, seen bigint, seen_id uuid,
    new_now_ms bigint, new_version integer, new_format integer,
    types text[], bodies text[], abouts text[], observed_pods json, changes json,
    OUT first bigint, OUT before uuid
) LANGUAGE plpgsql AS $$
DECLARE
    head log_head;
    stamp timestamptz;
BEGIN
    SELECT * INTO head FROM log_head FOR UPDATE;
    -- Any try can be a repeat, even the first: it may arrive after its writer has given up on it and tried again.
    IF head.position > seen THEN
        SELECT first_position, previous INTO first, before FROM batches
        WHERE first_position BETWEEN seen + 1 AND head.position AND id = new_id;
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
    -- Never before the last one, even if the clock is set back: ranges of time and searches by time rely on it.
    stamp := greatest(clock_timestamp(), (SELECT recorded_at FROM batches WHERE last_position = head.position));
    UPDATE log_head SET position = head.position + cardinality(types), batch = new_id;
    INSERT INTO batches VALUES (
        first, head.position + cardinality(types), new_id, before,
        new_writer, new_epoch, seen, new_now_ms, new_version, new_format, stamp
    );
    INSERT INTO events
    SELECT head.position + number, stamp, type, body::json, about
    FROM unnest(types, bodies, abouts) WITH ORDINALITY AS event (type, body, about, number);

    IF observed_pods IS NOT NULL THEN
        INSERT INTO pods
        SELECT uid, namespace, name, group_key, group_name, stamp
        FROM json_populate_recordset(NULL::pods, observed_pods)
        ON CONFLICT (uid) DO UPDATE SET group_key = excluded.group_key, group_name = excluded.group_name
        WHERE pods.group_key <> excluded.group_key;
    END IF;

    IF changes IS NULL THEN RETURN; END IF;
    UPDATE allocations SET state = 'released', released_at = stamp, release_reason = closed.value
    FROM json_each_text(changes -> 'closed') AS closed
    WHERE pod_uid = closed.key AND released_at IS NULL;
    INSERT INTO allocations
    SELECT first + index, pod_uid, namespace, pod, pod_group, queue, node, state, resources, devices, assumed,
           stamp, CASE WHEN state = 'bound' THEN stamp END, NULL, NULL, device_thousandths
    FROM json_to_recordset(changes -> 'opened') AS opened (
        index integer, pod_uid text, namespace text, pod text, pod_group text, queue text, node text,
        state text, resources jsonb, devices jsonb, assumed boolean, device_thousandths jsonb
    );
    UPDATE allocations SET state = 'bound', bound_at = stamp
    WHERE pod_uid = ANY (ARRAY(SELECT json_array_elements_text(changes -> 'bound'))) AND released_at IS NULL;
END
$$
"""

# docs/audit.md promises these. A later revision may add views and columns, and may change none.
VIEWS = """
CREATE SCHEMA audit;

CREATE VIEW audit.events AS
SELECT position, recorded_at, type, about, body FROM events;

CREATE VIEW audit.pods AS
SELECT uid AS pod_uid, namespace, name AS pod, group_name AS pod_group, first_seen_at FROM pods;

CREATE VIEW audit.allocations AS
SELECT position, pod_uid, namespace, pod, queue, node, tstzrange(opened_at, released_at) AS during,
       opened_at, bound_at, released_at, release_reason,
       coalesce((resources -> 'cpu')::bigint, 0) AS cpu_milli,
       coalesce((resources -> 'memory')::bigint, 0) AS memory_bytes, resources, assumed
FROM allocations WHERE state <> 'held' AND release_reason IS DISTINCT FROM 'hold-ended';

CREATE VIEW audit.grants AS
SELECT position, pod_uid, namespace, pod, queue, node, tstzrange(opened_at, released_at) AS during,
       device, coalesce(container, 0) AS container, memory_mib, cores, assumed
FROM allocations,
     jsonb_to_recordset(devices) AS share (device text, container integer, memory_mib bigint, cores integer)
WHERE state <> 'held' AND release_reason IS DISTINCT FROM 'hold-ended';

CREATE VIEW audit.device_usage AS
SELECT position, pod_uid, namespace, pod, queue, node, tstzrange(opened_at, released_at) AS during,
       key AS resource, round(value::numeric / 1000, 3) AS devices, assumed
FROM allocations, jsonb_each(device_thousandths) WHERE bound_at IS NOT NULL;

CREATE VIEW audit.waits AS
SELECT DISTINCT ON (pod_uid) pod_uid, pods.namespace, pod, queue, first_seen_at, bound_at,
       extract(epoch FROM bound_at - first_seen_at)::double precision AS seconds
FROM allocations JOIN pods ON uid = pod_uid
-- An adopted pod is bound from the moment that it is charged.
WHERE bound_at > opened_at ORDER BY pod_uid, position;

CREATE VIEW audit.evictions AS
SELECT ordered.position, ordered.recorded_at AS ordered_at, ordered.about AS pod_uid,
       split_part(ordered.body ->> 'victim', '/', 1) AS namespace, split_part(ordered.body ->> 'victim', '/', 2) AS pod,
       ordered.body ->> 'claimant' AS claimant, ordered.body ->> 'rule' AS rule, ordered.body ->> 'why' AS why,
       CASE WHEN next.type = 'pod.evicted' THEN next.recorded_at END AS evicted_at
FROM events AS ordered LEFT JOIN LATERAL (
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
    BEGIN
        CREATE ROLE berth_reader NOLOGIN;
        GRANT berth_reader TO CURRENT_USER;
    -- Roles belong to the server, so it may be there already; on a managed one, it may be an administrator's to make.
    EXCEPTION WHEN duplicate_object OR unique_violation OR insufficient_privilege THEN NULL;
    END;
    IF to_regrole('berth_reader') IS NOT NULL THEN
        GRANT USAGE ON SCHEMA audit TO berth_reader;
        GRANT SELECT ON ALL TABLES IN SCHEMA audit TO berth_reader;
        -- What Berth's own queries read. A revision that adds such a table grants it too.
        GRANT SELECT ON berth_schema, log_head, leaders, batches, events, pods, allocations TO berth_reader;
    END IF;
END $$
"""


def upgrade() -> None:
    for statement in (*TABLES.split(";\n"), APPEND, *VIEWS.split(";\n"), READER):
        op.get_bind().exec_driver_sql(statement)
