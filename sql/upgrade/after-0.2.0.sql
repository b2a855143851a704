
-- What 0.3.0 changed. A database that comes from 0.1.0 lacks what is dropped only IF EXISTS.

-- First, since ALTER TABLE and CREATE INDEX call it, and a new container image lacks its library.
DROP EVENT TRIGGER IF EXISTS beehive_protect_tables;
DROP FUNCTION IF EXISTS beehive_private.protect_tables();

DROP INDEX IF EXISTS beehive_private.entries_by_name, beehive_private.entries_by_node;
CREATE INDEX entries_by_name ON beehive_private.entries (name, lane, place)
    WITH (deduplicate_items = off) WHERE pg_catalog.int2ge(lane, lane);
CREATE INDEX entries_by_node ON beehive_private.entries (node_key, holder_key)
    WITH (deduplicate_items = off) WHERE pg_catalog.int2ge(lane, lane);
