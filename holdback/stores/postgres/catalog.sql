-- Each row says that one use implies another: (verb, name, implied verb, implied name).
-- Expressions are read as stored trees, since pg_get_viewdef and pg_get_expr wait for table locks.
WITH relation AS (
    -- Objects from 16384 up were made after initdb.
    SELECT oid, relname::text AS name, relkind AS kind FROM pg_class
    WHERE oid >= 16384 AND relkind IN ('r', 'p', 'v', 'm', 'f', 'S')
), user_function AS (
    SELECT p.oid, proname::text AS name, provolatile, prokind, lanname IN ('c', 'internal') AS compiled
    FROM pg_proc p JOIN pg_language l ON l.oid = prolang
    -- The stand-ins of setup.sql are older than this function.
    WHERE p.oid >= 16384 AND p.oid > 'holdback.reset'::regproc::oid
), expression (verb, name, class, id, tree) AS (
    SELECT 'read', name, 'pg_rewrite'::regclass, w.oid, ev_action::text
    FROM pg_rewrite w JOIN relation r ON r.oid = ev_class WHERE kind = 'v' AND ev_type = '1'
    UNION ALL SELECT 'read', name, 'pg_policy'::regclass, p.oid, concat(polqual, polwithcheck)
    FROM pg_policy p JOIN relation r ON r.oid = polrelid
    UNION ALL SELECT 'read', name, 'pg_class'::regclass, r.oid, partexprs::text
    FROM pg_partitioned_table JOIN relation r ON r.oid = partrelid
    UNION ALL SELECT CASE attgenerated WHEN 'v' THEN 'read' ELSE 'write' END, name,
                     'pg_attrdef'::regclass, d.oid, adbin::text
    FROM pg_attrdef d JOIN relation r ON r.oid = adrelid
    JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum
    UNION ALL SELECT 'write', name, 'pg_constraint'::regclass, c.oid, conbin::text
    FROM pg_constraint c JOIN relation r ON r.oid = conrelid
    UNION ALL SELECT 'write', name, 'pg_class'::regclass, indexrelid, concat(indexprs, indpred)
    FROM pg_index JOIN relation r ON r.oid = indrelid
    -- A statement's text does not show which domains it uses.
    UNION ALL SELECT 'always', '', 'pg_constraint'::regclass, oid, conbin::text
    FROM pg_constraint WHERE contypid >= 16384
    UNION ALL SELECT 'always', '', 'pg_type'::regclass, oid, typdefaultbin::text
    FROM pg_type WHERE oid >= 16384 AND typdefaultbin IS NOT NULL
), called AS (
    SELECT e.*, p.proname::text, p.provolatile, p.oid IN (SELECT oid FROM user_function) AS is_users
    FROM expression e, regexp_matches(tree, ':(?:funcid|aggfnoid|winfnoid) (\d+)', 'g') AS m, pg_proc p
    WHERE p.oid = m[1]::oid
), named AS (
    SELECT e.*, c.relname::text
    FROM expression e, regexp_matches(tree, ':relid (\d+)', 'g') AS m, pg_class c
    WHERE c.oid = m[1]::oid
), advanced AS (
    SELECT c.verb, c.name, s.name AS sequence
    FROM called c LEFT JOIN (pg_depend d JOIN relation s ON s.oid = refobjid AND kind = 'S'
                             AND refclassid = 'pg_class'::regclass)
    ON classid = c.class AND objid = c.id
    WHERE proname = 'nextval'
), foreign_key AS (
    SELECT child.name AS child, parent.name AS parent,
           confupdtype NOT IN ('a', 'r') OR confdeltype NOT IN ('a', 'r') AS cascades
    FROM pg_constraint JOIN relation child ON child.oid = conrelid
    JOIN relation parent ON parent.oid = confrelid
)
SELECT 'exists', name, '', '' FROM relation

-- An extension's immutable function, such as citext's max, uses only its arguments.
UNION SELECT 'call', name, 'anything', '' FROM user_function
WHERE NOT (compiled AND provolatile = 'i' AND prokind = 'f')
UNION SELECT verb, name, 'call', proname FROM called WHERE is_users
UNION SELECT verb, name, 'built-in', proname FROM called
WHERE NOT is_users AND provolatile <> 'i' AND proname <> 'nextval'
-- Nor does a statement's text show which casts and operators it uses.
UNION SELECT 'always', '', 'anything', '' FROM user_function
WHERE NOT compiled AND oid IN (SELECT castfunc FROM pg_cast UNION SELECT oprcode FROM pg_operator
                               UNION SELECT amproc FROM pg_amproc)

UNION SELECT verb, name, 'read', relname FROM named
UNION SELECT verb, name, 'write', relname FROM named WHERE tree LIKE '%:hasForUpdate true%'
UNION SELECT 'write', name, 'write', relname FROM named WHERE class = 'pg_rewrite'::regclass

UNION SELECT verb, name, CASE WHEN sequence IS NULL THEN 'anything' ELSE 'write' END, sequence
FROM advanced
-- Identity columns.
UNION SELECT 'write', t.name, 'write', s.name
FROM pg_depend JOIN relation s ON s.oid = objid JOIN relation t ON t.oid = refobjid
WHERE classid = 'pg_class'::regclass AND refclassid = classid AND s.kind = 'S' AND deptype = 'i'

UNION SELECT 'read', name, 'anything', '' FROM relation WHERE kind = 'f'
UNION SELECT 'write', name, 'anything', '' FROM relation
WHERE oid IN (SELECT tgrelid FROM pg_trigger WHERE NOT tgisinternal
              UNION SELECT ev_class FROM pg_rewrite WHERE ev_type <> '1')

-- A key is checked under FOR KEY SHARE, which only a writer of that table can notice.
UNION SELECT 'write', child, 'read', parent FROM foreign_key
UNION SELECT 'write', parent, CASE WHEN cascades THEN 'write' ELSE 'read' END, child FROM foreign_key

UNION SELECT verb, parent.name, verb, child.name
FROM pg_inherits JOIN relation child ON child.oid = inhrelid
JOIN relation parent ON parent.oid = inhparent, unnest(ARRAY['read', 'write']) AS verb
