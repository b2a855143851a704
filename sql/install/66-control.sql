
-- The list of scheduled jobs, and control over them.

-- The first five columns are overwritten in place, so that a claim that changes nothing else takes no transaction id.
CREATE TABLE beehive_private.schedules (
    claimed_at   timestamptz NOT NULL,
    claimant     bigint NOT NULL,
    other_at     timestamptz NOT NULL,
    current_at   timestamptz NOT NULL,
    replaced_at  timestamptz NOT NULL,
    id           bigint NOT NULL,
    allowance    bigint NOT NULL,
    retired      boolean NOT NULL,
    announced    timestamptz,
    announced_at timestamptz,
    paused_at    timestamptz,
    job          text COLLATE pg_catalog."C" NOT NULL,
    schedule     text,
    time_zone    text NOT NULL,
    replaced     text NOT NULL,
    source       text,
    reason       text,
    CONSTRAINT schedules_pkey PRIMARY KEY (job, id)
) USING heap WITH (vacuum_truncate = false);
COMMENT ON TABLE beehive_private.schedules IS 'What the callers of each job have declared, and whether it is paused.';
ALTER TABLE beehive_private.schedules ALTER job SET STORAGE PLAIN;
SELECT pg_catalog.pg_extension_config_dump('beehive_private.schedules', '');

CREATE FUNCTION beehive_private.list_schedules() RETURNS TABLE (
    job text, schedule text, time_zone text, state text, next_at timestamptz, last_run_at timestamptz, last_state text,
    last_success_at timestamptz, last_claimed_at timestamptz, reason text, source text
) LANGUAGE c AS 'MODULE_PATHNAME', 'beehive_schedules';
COMMENT ON FUNCTION beehive_private.list_schedules IS 'The rows of beehive_schedules.';

CREATE VIEW beehive_schedules AS SELECT * FROM beehive_private.list_schedules();
COMMENT ON VIEW beehive_schedules IS 'A row for each job that has been claimed: its schedule, its state and its latest run.';
GRANT SELECT ON beehive_schedules TO PUBLIC;

CREATE FUNCTION beehive_job_pause(job text, reason text DEFAULT NULL) RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_job_pause IS 'Skips the job''s runs until it is resumed. False if it was paused already.';

CREATE FUNCTION beehive_job_resume(job text) RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_job_resume IS 'Ends the job''s pause. False if it had none.';

CREATE FUNCTION beehive_job_trigger(job text, scheduled_at timestamptz DEFAULT NULL) RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_job_trigger IS
    'Asks for a run now, or for one more attempt at a run that has not succeeded. Returns the run''s name.';

CREATE FUNCTION beehive_job_cancel(job text, reason text DEFAULT NULL) RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_job_cancel IS 'Recalls the job''s running attempts, which are not retried. Returns how many.';

CREATE FUNCTION beehive_job_triggered() RETURNS text[] LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_job_triggered IS 'The jobs that have a triggered run that is not over, for their hosts to claim.';

CREATE FUNCTION beehive_job_retire(job text) RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION beehive_job_retire IS 'Takes a job out of beehive_schedules until its next claim, and keeps its history.';
