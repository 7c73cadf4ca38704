"""What a statement reads and writes: by its text, and with what the schema adds."""

import pytest

from holdback import has_postgres

if not has_postgres():
    pytest.skip("needs psycopg and PostgreSQL: apt-get install postgresql", allow_module_level=True)

from holdback.stores.postgres import server
from holdback.stores.postgres.builtin_functions import SELF_CONTAINED
from holdback.stores.postgres.catalog import Catalog
from holdback.stores.postgres.instance import Instance
from holdback.stores.postgres.statements import ADVISORY_LOCKS, NOTIFICATIONS, analyse


def uses(analysis):
    if analysis.unknown:
        return "unknown"
    return " ".join(sorted(analysis.reads)), " ".join(sorted(analysis.writes))


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT extract(epoch FROM created) FROM jobs", ("jobs", "")),
        ("SELECT 'DELETE FROM a' /* FROM b */ FROM App.Jobs, \"Zoë\"", ("Zoë jobs", "")),
        ("SELECT (SELECT max(n) FROM a) FROM b JOIN c ON x UNION TABLE d", ("a b c d", "")),
        ("SELECT * FROM a x FOR UPDATE OF x SKIP LOCKED", ("", "a")),
        ("SELECT * FROM (SELECT * FROM a) x FOR KEY SHARE", ("", "a")),
        ("SELECT * FROM a WHERE n IN (SELECT n FROM b FOR UPDATE)", ("a", "b")),
        ("WITH x AS (DELETE FROM a RETURNING *) INSERT INTO b SELECT * FROM x, c", ("c", "a b")),
        ("WITH a AS (SELECT * FROM a) SELECT * FROM a", ("a", "")),
        ("WITH a AS (SELECT 1) UPDATE a SET n = 1", ("", "a")),
        ("WITH a AS (SELECT 1) SELECT * FROM public.a", ("a", "")),
        ("WITH RECURSIVE r AS (SELECT 1 UNION SELECT n FROM r) TABLE r", ("", "")),
        ("(WITH a AS (SELECT 1) TABLE a) UNION TABLE a", ("a", "")),
        ("MERGE INTO a USING b ON true WHEN MATCHED THEN DELETE", ("b", "a")),
        ("UPDATE a SET n = $1 FROM b; TRUNCATE c; LOCK d", ("b", "a c d")),
        ("COPY a FROM STDIN; COPY b TO STDOUT; COPY (TABLE c) TO STDOUT", ("b c", "a")),
        ("EXPLAIN ANALYZE DELETE FROM a", ("", "a")),
        ("SELECT pg_try_advisory_xact_lock(hashtext($1))", ("", ADVISORY_LOCKS)),
        ("LISTEN a", ("", NOTIFICATIONS)),
        ("SELECT pg_notify('a', 'b')", ("", NOTIFICATIONS)),
        ("SELECT nextval('App.Ids'), setval('\"B\"'::regclass, 1)", ("", "B ids")),
        ("SELECT '\udcff' FROM a", ("a", "")),
        ("", ("", "")),
    ],
)
def test_what_the_text_names(sql, expected):
    assert uses(analyse(sql)) == expected


@pytest.mark.parametrize(
    "sql",
    [
        "SELEC 1",
        "SELECT " + "1 + " * 3000 + "1",
        "SELECT claim_job()",
        "SELECT * FROM app.lower('a')",
        "SELECT query_to_xml('TABLE a', true, true, '')",
        "SELECT nextval($1)",
        "SELECT * FROM pg_locks",
        "SELECT 1 INTO a",
        "DO $$ BEGIN END $$",
        "CALL p()",
        "EXECUTE",
        "EXPLAIN ANALYZE EXECUTE p",
        "FETCH c",
        "ALTER TABLE a ADD n int",
        "TRUNCATE a CASCADE",
        "ROLLBACK TO s",
        "SET CONSTRAINTS ALL IMMEDIATE",
        "DISCARD ALL",
    ],
    ids=lambda sql: sql[:30],
)
def test_what_may_use_anything(sql):
    assert analyse(sql).unknown


@pytest.mark.parametrize(
    ("flag", "yes", "no"),
    [
        ("commits", ["COMMIT", "/* a */ end", "SELECT 1; COMMIT"], ["ROLLBACK", "SELECT 'END'"]),
        ("ends_transaction", ["COMMIT", "ABORT"], ["ROLLBACK TO s", "BEGIN"]),
        ("is_unseen", ["BEGIN READ ONLY", "DEALLOCATE ALL"], ["BEGIN; DELETE FROM a", "COMMIT"]),
        ("is_routine", ["", "SET a = 1", "SHOW a", "CREATE TABLE a ()"], ["SET a = 1; TABLE a"]),
        (
            "alters_unnoticed",
            ["ANALYZE", "SELECT 1; CLUSTER a", "REINDEX TABLE a", "DROP INDEX CONCURRENTLY i"],
            ["CREATE INDEX ON a (n)", "EXPLAIN ANALYZE TABLE a"],
        ),
    ],
)
def test_flags(flag, yes, no):
    assert [sql for sql in yes + no if getattr(analyse(sql), flag)] == yes


@pytest.mark.parametrize(
    ("sql", "command"),
    [
        ("SELECT 'é'; /* a */ create /* b */ database more", "CREATE DATABASE"),
        ("ALTER USER a RENAME TO b", "ALTER USER"),
        ("ALTER DATABASE a OWNER TO b", "ALTER DATABASE"),
        ("DROP GROUP a", "DROP GROUP"),
        ("ALTER SYSTEM RESET ALL", "ALTER SYSTEM"),
        ("DO $$ BEGIN CREATE ROLE a; END $$", "CREATE ROLE"),
        ("NEW SYNTAX; DROP /* a */ TABLESPACE a", "DROP TABLESPACE"),
        ("DROP ROLE a; SELECT 'unfinished", "DROP ROLE"),
        ("SELEC 'DROP ROLE a'", None),
        ("SELECT '; DROP ROLE a'", None),
        ("CREATE USER MAPPING FOR a SERVER b", None),
        ("ALTER TABLE a DROP role", None),
        ("DO $$ BEGIN ALTER TABLE a DROP role; END $$", None),
    ],
)
def test_server_wide_commands(sql, command):
    assert analyse(sql).server_wide_command == command


SCHEMA = """
CREATE TABLE plain (n int CHECK (abs(n) < 9), at timestamptz DEFAULT CURRENT_TIMESTAMP,
                    id uuid DEFAULT gen_random_uuid());
CREATE TABLE log (n int);
CREATE FUNCTION logged(int) RETURNS int LANGUAGE sql AS 'INSERT INTO log VALUES (1) RETURNING n';
CREATE FUNCTION lower(int) RETURNS int LANGUAGE sql AS 'SELECT logged(1)';
CREATE FUNCTION size(plain) RETURNS int LANGUAGE sql AS 'SELECT logged(1)';
CREATE VIEW inner_view AS SELECT n FROM plain;
CREATE VIEW outer_view AS SELECT n FROM inner_view;
CREATE VIEW locking AS SELECT n FROM plain FOR UPDATE;
CREATE VIEW calling AS SELECT logged(1);
CREATE VIEW advisory AS SELECT pg_try_advisory_lock(1);
CREATE VIEW locks AS SELECT pid FROM pg_locks;
CREATE MATERIALIZED VIEW frozen AS SELECT n FROM plain;
CREATE TABLE triggered (n int);
CREATE FUNCTION fire() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
CREATE TRIGGER fire BEFORE INSERT ON triggered FOR EACH ROW EXECUTE FUNCTION fire();
CREATE TABLE ruled (n int);
CREATE RULE r AS ON INSERT TO ruled DO ALSO DELETE FROM log;
CREATE TABLE parent (id int PRIMARY KEY);
CREATE TABLE child (id int PRIMARY KEY REFERENCES parent ON DELETE CASCADE);
CREATE TABLE grandchild (id int REFERENCES child);
CREATE TABLE whole (n int) PARTITION BY LIST (n);
CREATE TABLE part PARTITION OF whole DEFAULT;
CREATE TABLE guarded (n int);
CREATE POLICY p ON guarded USING (n IN (SELECT n FROM log));
CREATE TABLE counted (a serial, b int GENERATED ALWAYS AS IDENTITY);
CREATE TABLE defaulted (n int DEFAULT logged(1));
CREATE TABLE checked (n int CHECK (logged(n) > 0));
"""


@pytest.fixture(scope="module")
def instance():
    instance = Instance(server.server(), SCHEMA)
    yield instance
    instance.drop()


@pytest.fixture(scope="module")
def catalog(instance):
    return Catalog(instance.run)


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("INSERT INTO plain SELECT abs(p.n), now() FROM plain p", ("", "plain")),
        ("TABLE outer_view", ("inner_view outer_view plain", "")),
        ("DELETE FROM outer_view", ("", "inner_view outer_view plain")),
        ("TABLE frozen", ("frozen", "")),
        ("TABLE triggered UNION TABLE ruled", ("ruled triggered", "")),
        ("DELETE FROM parent", ("grandchild", "child parent")),
        ("INSERT INTO grandchild VALUES (1)", ("child", "grandchild")),
        ("TABLE whole", ("part whole", "")),
        ("INSERT INTO whole VALUES (1)", ("", "part whole")),
        ("TABLE guarded", ("guarded log", "")),
        ("INSERT INTO counted DEFAULT VALUES", ("", "counted counted_a_seq counted_b_seq")),
        ("SELECT pg_advisory_lock(1)", ("", ADVISORY_LOCKS)),
        ("TABLE calling", "unknown"),
        ("TABLE advisory", "unknown"),
        ("TABLE locks", "unknown"),
        ("TABLE made_later", "unknown"),
        ("INSERT INTO triggered VALUES (1)", "unknown"),
        ("INSERT INTO ruled VALUES (1)", "unknown"),
        ("INSERT INTO defaulted DEFAULT VALUES", "unknown"),
        ("INSERT INTO checked VALUES (1)", "unknown"),
        ("SELECT lower(1)", "unknown"),
        ("SELECT plain.size FROM plain", "unknown"),
    ],
)
def test_what_the_schema_adds(catalog, sql, expected):
    assert uses(catalog.widen(analyse(sql))) == expected


def test_a_view_that_locks_rows_writes_them(catalog):
    assert "plain" in catalog.widen(analyse("TABLE locking")).writes


@pytest.mark.parametrize(
    "definition",
    [
        "CREATE OPERATOR - (FUNCTION = size, RIGHTARG = plain)",
        "CREATE CAST (plain AS int) WITH FUNCTION size AS IMPLICIT",
        "CREATE DOMAIN d AS int CHECK (logged(VALUE) > 0)",
    ],
)
def test_code_that_runs_without_being_named_makes_all_unknown(instance, definition):
    instance.run(f"BEGIN; {definition}")
    try:
        assert Catalog(instance.run).widen(analyse("SELECT 1")).unknown
    finally:
        instance.run("ROLLBACK")


def test_the_catalog_is_read_while_tables_are_locked(instance):
    other = server.connect(instance.server.conninfo(instance.name))
    try:
        server.run(other, "BEGIN; LOCK plain, outer_view, counted, guarded, whole, checked")
        catalog = Catalog(lambda sql: instance.run(f"SET LOCAL lock_timeout = 1; {sql}"))
    finally:
        other.finish()
    assert "plain" in catalog.widen(analyse("TABLE outer_view")).reads


def test_the_listed_functions_are_the_servers_own(instance):
    rows = instance.run(
        "SELECT proname FROM pg_proc WHERE pronamespace = 'pg_catalog'::regnamespace"
    )
    assert SELF_CONTAINED - {name for [name] in rows} <= {"any_value"}  # new in PostgreSQL 16
