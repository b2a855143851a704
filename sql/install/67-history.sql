
-- The holds that have ended. Each row's place is one below that of the row before it.
CREATE TABLE beehive_private.past_holds (
    place       bigint NOT NULL,
    token       bigint NOT NULL,
    acquired_at timestamptz NOT NULL,
    ended_at    timestamptz NOT NULL,
    waited      interval NOT NULL,
    name        text COLLATE pg_catalog."C" NOT NULL,
    node        text NOT NULL,
    thread      text,
    mode        text NOT NULL,
    outcome     text NOT NULL,
    description text,
    CONSTRAINT past_holds_pkey PRIMARY KEY (name, token, place)
) USING heap WITH (vacuum_truncate = false, autovacuum_vacuum_scale_factor = 0.05);
COMMENT ON TABLE beehive_private.past_holds IS 'The rows of beehive_history.';
ALTER TABLE beehive_private.past_holds ALTER name SET STORAGE PLAIN;
CREATE INDEX past_holds_by_place ON beehive_private.past_holds (place);
SELECT pg_catalog.pg_extension_config_dump('beehive_private.past_holds', '');

CREATE VIEW beehive_history AS
    SELECT name, node, thread, mode, token, description, waited, acquired_at, ended_at, outcome
    FROM (SELECT * FROM beehive_private.past_holds) AS holds  -- With the table alone here, the view could be written to.
    WHERE beehive_private.may_read();
COMMENT ON VIEW beehive_history IS 'A row for each hold that has ended, unless it was brief. WHERE name = ... is fast.';
GRANT SELECT ON beehive_history TO PUBLIC;
