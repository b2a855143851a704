
-- Jobs.

CREATE FUNCTION beehive_job_start(
    job text,
    node text DEFAULT @extschema@.beehive_node_id(),
    permanent boolean DEFAULT false,
    date_format text DEFAULT NULL,
    every interval DEFAULT NULL,
    at timestamptz DEFAULT NULL,
    time_zone text DEFAULT 'UTC',
    retention interval DEFAULT NULL,
    lease interval DEFAULT NULL,
    hold_at_least interval DEFAULT NULL,
    retries integer DEFAULT 0,
    first_delay interval DEFAULT '0 s',
    retry_delay interval DEFAULT '10 s',
    wait interval DEFAULT '0 s',
    description text DEFAULT NULL
) RETURNS text LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_job_start IS 'The name of the job''s lock if the caller is to run the job, or else NULL.';

CREATE FUNCTION beehive_job_finish(
    name text,
    node text DEFAULT @extschema@.beehive_node_id(),
    token bigint DEFAULT -9223372036854775807
) RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_job_finish IS 'Marks the job as finished. False if its lock is no longer the caller''s.';

CREATE FUNCTION beehive_job_fail(
    name text,
    node text DEFAULT @extschema@.beehive_node_id(),
    token bigint DEFAULT -9223372036854775807,
    error text DEFAULT NULL,
    interrupted boolean DEFAULT false
) RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_job_fail IS
    'Records the failure, and lets the job be tried again. False if its lock is no longer the caller''s.';

CREATE FUNCTION beehive_job_extend(
    name text,
    node text DEFAULT @extschema@.beehive_node_id(),
    retention interval DEFAULT NULL,
    hold_at_least interval DEFAULT NULL
) RETURNS timestamptz LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_job_extend IS
    'Gives the running job a new end, counted from now. NULL if it has run out or is no longer the caller''s.';
