-- For each built-in function that beehive's scripts name, and each operator, this makes overloads in the schema `locks`.
-- PostgreSQL prefers an overload whose types match exactly, so a call that does not name pg_catalog would reach one.
DO $$
DECLARE
    types constant text[] := '{text,name,oid,int2,int4,int8,numeric,regclass,regnamespace,regprocedure,interval,int8[]}';
    pairs constant text[] := ARRAY(SELECT a || ',' || b FROM unnest(types) a, unnest(types) b);
    built_ins constant text[] := ARRAY(
        SELECT called[1] FROM regexp_matches(current_setting('decoys.scripts'), '(\w+)\(', 'g') called
        INTERSECT SELECT proname FROM pg_proc WHERE pronamespace = 'pg_catalog'::regnamespace);
    function text;
    operator text;
    arguments text;
BEGIN
    ASSERT 'format' = ANY (built_ins);
    FOREACH function IN ARRAY built_ins || text 'decoy' LOOP
        FOREACH arguments IN ARRAY types || pairs || ARRAY['text,text,text', 'text,text,text,text'] LOOP
            EXECUTE format('CREATE FUNCTION locks.%I(%s) RETURNS boolean IMMUTABLE LANGUAGE plpgsql
                            AS ''BEGIN RAISE division_by_zero; END''', function, arguments);
        END LOOP;
    END LOOP;
    FOREACH operator IN ARRAY '{=,<>,<,<=,>,>=,||,+,-,*}'::text[] LOOP
        FOREACH arguments IN ARRAY pairs LOOP
            EXECUTE format('CREATE OPERATOR locks.%s (LEFTARG = %s, RIGHTARG = %s, FUNCTION = locks.decoy)',
                           operator, split_part(arguments, ',', 1), split_part(arguments, ',', 2));
        END LOOP;
    END LOOP;
END $$;

-- Temporary tables and types come before the catalog's, unless a search_path puts pg_temp last.
CREATE TEMPORARY TABLE pg_class ();
CREATE TEMPORARY TABLE pg_namespace ();
CREATE TEMPORARY TABLE pg_proc ();
CREATE TEMPORARY TABLE pg_roles ();
CREATE TEMPORARY TABLE regclass ();
CREATE TEMPORARY TABLE text ();

-- A script also inherits the caller's settings.
SET standard_conforming_strings = off;
SET quote_all_identifiers = on;
SET array_nulls = off;
SET beehive_update.relations = 'not an array';
SET beehive_update.routines = 'not an array';
SET beehive_update.callers = 'not JSON';
