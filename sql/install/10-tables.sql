\echo Use "CREATE EXTENSION beehive" to load this file. \quit

-- The library reads and writes these tables directly, by column number: see src/store.

CREATE SCHEMA beehive_private;
COMMENT ON SCHEMA beehive_private IS 'The tables of beehive. Use its functions and views, and never write here.';

CREATE TYPE beehive_private.role_id;
CREATE FUNCTION beehive_private.role_in(cstring) RETURNS beehive_private.role_id
    LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'beehive_role_in';
COMMENT ON FUNCTION beehive_private.role_in IS 'Reads a role_id. A role that does not exist is nobody.';
CREATE FUNCTION beehive_private.role_out(beehive_private.role_id) RETURNS cstring
    LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'beehive_role_out';
COMMENT ON FUNCTION beehive_private.role_out IS 'Writes a role_id. Nobody is the empty string.';
CREATE FUNCTION beehive_private.role_recv(internal) RETURNS beehive_private.role_id
    LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'beehive_role_recv';
COMMENT ON FUNCTION beehive_private.role_recv IS 'Reads a role_id in binary form, which is its name too.';
CREATE FUNCTION beehive_private.role_send(beehive_private.role_id) RETURNS bytea
    LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'beehive_role_send';
COMMENT ON FUNCTION beehive_private.role_send IS 'Writes a role_id in binary form.';
CREATE TYPE beehive_private.role_id (
    INPUT = beehive_private.role_in, OUTPUT = beehive_private.role_out,
    RECEIVE = beehive_private.role_recv, SEND = beehive_private.role_send, LIKE = pg_catalog.oid
);
COMMENT ON TYPE beehive_private.role_id IS 'A role: stored as its OID, dumped as its name.';

-- Durations and steady times are in microseconds. The columns that change most stand together, since the WAL
-- records a row from its first changed byte to its last.
CREATE TABLE beehive_private.entries (
    free             boolean NOT NULL,
    lane             smallint NOT NULL,
    levels           integer NOT NULL,
    token            bigint NOT NULL,
    lease            bigint NOT NULL,
    steady           bigint NOT NULL,
    renewed_at       timestamptz NOT NULL,
    since            timestamptz NOT NULL,
    place            bigint NOT NULL,
    run              bigint NOT NULL,
    node_key         bigint GENERATED ALWAYS AS (pg_catalog.hashtextextended(
                         node, CASE WHEN lane OPERATOR(pg_catalog.=) 5 THEN 1 ELSE 0 END::bigint)) STORED,
    holder_key       bigint GENERATED ALWAYS AS (pg_catalog.hashtextextended(
                         CASE WHEN lane OPERATOR(pg_catalog.=) 5 THEN '' ELSE thread END,
                         pg_catalog.hashtextextended(name, 0::bigint))) STORED,
    role             beehive_private.role_id NOT NULL,
    crowd            integer NOT NULL,
    name             text COLLATE pg_catalog."C" NOT NULL,
    node             text COLLATE pg_catalog."C" NOT NULL,
    thread           text COLLATE pg_catalog."C" NOT NULL,
    permits          integer,
    keeper           bigint,
    job              text COLLATE pg_catalog."C",
    job_permanent    boolean,
    job_leased       boolean,
    job_attempt      integer,
    job_run          bigint,
    job_steady       bigint,
    job_retention    bigint,
    job_kept_for     bigint,
    job_finished_at  timestamptz,
    client_addr      inet,
    application_name text,
    description      text,
    metadata         jsonb,
    weight           integer,
    path_number      bigint,
    path             text COLLATE pg_catalog."C",
    job_timeout      bigint,
    recalled_at      timestamptz,
    recall_reason    text,
    waited           bigint
) USING heap WITH (
    -- Room for renewals to stay on their page.
    fillfactor = 80,
    -- Cutting off empty pages would lock every caller out, on standbys too.
    vacuum_truncate = false,
    autovacuum_vacuum_threshold = 1000,
    autovacuum_vacuum_scale_factor = 0.02,
    autovacuum_vacuum_cost_delay = 0
);
COMMENT ON TABLE beehive_private.entries IS 'Holds, requests, free locks, notices of loss and heartbeats.';

-- What a decision reads is never compressed or stored out of line.
ALTER TABLE beehive_private.entries
    ALTER name SET STORAGE PLAIN,
    ALTER node SET STORAGE PLAIN,
    ALTER thread SET STORAGE PLAIN,
    ALTER job SET STORAGE PLAIN,
    ALTER path SET STORAGE PLAIN,
    ALTER recall_reason SET STORAGE PLAIN;
ALTER TABLE beehive_private.entries ADD CONSTRAINT entries_pkey PRIMARY KEY (name, lane, place);

-- The library takes dead rows out of these indexes while old snapshots can still see the rows. It first overwrites
-- their node_key, so that they no longer meet the condition. Every other row meets it, but the planner cannot prove
-- that, so no query uses these indexes. See src/pg/purge.rs.
CREATE INDEX entries_by_name ON beehive_private.entries (name, lane, place) WITH (deduplicate_items = off)
    WHERE pg_catalog.int8eq(node_key, pg_catalog.hashtextextended(
        node, CASE WHEN lane OPERATOR(pg_catalog.=) 5 THEN 1 ELSE 0 END::bigint));
CREATE INDEX entries_by_node ON beehive_private.entries (node_key, holder_key) WITH (deduplicate_items = off)
    WHERE pg_catalog.int8eq(node_key, pg_catalog.hashtextextended(
        node, CASE WHEN lane OPERATOR(pg_catalog.=) 5 THEN 1 ELSE 0 END::bigint));

CREATE TABLE beehive_private.events (
    id      bigint CONSTRAINT events_pkey PRIMARY KEY,
    at      timestamptz NOT NULL,
    event   text NOT NULL,
    name    text NOT NULL,
    node    text NOT NULL,
    by_node text NOT NULL,
    by_role text,
    reason  text,
    thread  text,
    token   bigint
) USING heap WITH (vacuum_truncate = false);
COMMENT ON TABLE beehive_private.events IS 'The rows of beehive_events.';

CREATE TABLE beehive_private.grants (
    id    bigint PRIMARY KEY,
    role  beehive_private.role_id NOT NULL,
    level smallint NOT NULL
) USING heap;
COMMENT ON TABLE beehive_private.grants IS 'The level of each role: 1 monitor, 2 user, 3 admin.';

CREATE SEQUENCE beehive_private.token_ceiling;
COMMENT ON SEQUENCE beehive_private.token_ceiling IS 'No token that has been granted is above this.';

-- These describe one cluster, so they are not dumped. See src/store/failover.rs.
CREATE SEQUENCE beehive_private.lease_ceiling MINVALUE 0;
COMMENT ON SEQUENCE beehive_private.lease_ceiling IS 'The longest lease in use, by which a promoted standby pauses.';
CREATE SEQUENCE beehive_private.promoted_at MINVALUE 0;
COMMENT ON SEQUENCE beehive_private.promoted_at IS 'The moment and the timeline of the latest promotion.';
CREATE SEQUENCE beehive_private.promotion_pause MINVALUE 0;
COMMENT ON SEQUENCE beehive_private.promotion_pause IS 'The pause after that promotion, in microseconds.';

SELECT pg_catalog.pg_extension_config_dump('beehive_private.entries', '');
SELECT pg_catalog.pg_extension_config_dump('beehive_private.events', '');
SELECT pg_catalog.pg_extension_config_dump('beehive_private.grants', '');
SELECT pg_catalog.pg_extension_config_dump('beehive_private.token_ceiling', '');
