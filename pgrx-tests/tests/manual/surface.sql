-- One line for each thing that a client, a dump or a configuration file can depend on.
WITH members AS (
    SELECT classid, objid FROM pg_depend
    WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'beehive')
), relations AS (
    SELECT c.oid, c.oid::regclass::text AS name, c.reloptions, c.relacl, c.relowner,
           CASE relkind WHEN 'v' THEN 'view' WHEN 'S' THEN 'sequence' WHEN 'r' THEN 'table' ELSE relkind::text END AS kind
    FROM members JOIN pg_class c ON classid = 'pg_class'::regclass AND objid = c.oid
), lines (object, position, line) AS (
    SELECT 'function ' || proname, 0,
           concat_ws(' ',
               CASE prokind WHEN 'p' THEN 'procedure' ELSE 'function' END,
               format('%s(%s)', p.oid::regproc, pg_get_function_arguments(p.oid)),
               'returns ' || pg_get_function_result(p.oid),
               CASE provolatile WHEN 's' THEN 'stable' WHEN 'i' THEN 'immutable' END,
               CASE WHEN proisstrict THEN 'strict' END,
               CASE WHEN prosecdef THEN 'security definer' END,
               CASE WHEN NOT has_function_privilege('public', p.oid, 'EXECUTE') THEN 'not for public' END)
    FROM members JOIN pg_proc p ON classid = 'pg_proc'::regclass AND objid = p.oid
  UNION ALL
    SELECT kind || ' ' || name, 0,
           concat_ws(' ', kind, name,
               'with ' || array_to_string(reloptions, ', '),
               (SELECT 'public may ' || string_agg(privilege_type, ', ' ORDER BY privilege_type)
                FROM aclexplode(relacl) WHERE grantee = 0),
               (SELECT 'dumped' FROM pg_extension WHERE r.oid = ANY (extconfig)))
    FROM relations r
  UNION ALL
    SELECT kind || ' ' || name, attnum,
           concat_ws(' ', '   ', attname, format_type(atttypid, atttypmod),
               'collate ' || (SELECT collname FROM pg_collation WHERE oid = attcollation AND collname <> 'default'),
               CASE WHEN attnotnull THEN 'not null' END)
    FROM relations r JOIN pg_attribute ON attrelid = r.oid AND attnum > 0 AND NOT attisdropped
    WHERE kind <> 'sequence'
  UNION ALL
    SELECT kind || ' ' || name, 1000, '    ' || pg_get_indexdef(indexrelid)
    FROM relations r JOIN pg_index ON indrelid = r.oid
  UNION ALL
    SELECT kind || ' ' || name, 1001, format('    %s, enabled %s', pg_get_triggerdef(t.oid), tgenabled)
    FROM relations r JOIN pg_trigger t ON tgrelid = r.oid
  UNION ALL
    SELECT 'setting ' || name, 0, format('setting %s %s = %L set by %s', name, vartype, boot_val, context)
    FROM pg_settings WHERE name LIKE 'beehive.%'
)
SELECT regexp_replace(line, 'declarations_[0-9]+', 'declarations_CHECKSUM') FROM lines ORDER BY object COLLATE "C", position, line COLLATE "C"
