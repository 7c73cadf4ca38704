-- Run once in each database that holdback creates, before the user's schema.
CREATE SCHEMA holdback;
-- Sequences, because they change for every session at once, whatever its snapshot.
CREATE SEQUENCE holdback.clock MINVALUE 0;
CREATE SEQUENCE holdback.altered MINVALUE 0;
-- 1 if the last cancellation stood for a lock timeout.
CREATE SEQUENCE holdback.lock_timeout MINVALUE 0;
CREATE TABLE holdback.restore (relation regclass, statement text);

ALTER FUNCTION pg_catalog.now() RENAME TO holdback_real_now;
ALTER FUNCTION pg_catalog.transaction_timestamp() RENAME TO holdback_real_transaction_timestamp;
ALTER FUNCTION pg_catalog.statement_timestamp() RENAME TO holdback_real_statement_timestamp;
ALTER FUNCTION pg_catalog.clock_timestamp() RENAME TO holdback_real_clock_timestamp;
ALTER FUNCTION pg_catalog.gen_random_uuid() RENAME TO holdback_real_gen_random_uuid;
ALTER FUNCTION pg_catalog.pg_sleep(float8) RENAME TO holdback_real_sleep;
ALTER FUNCTION pg_catalog.pg_sleep_for(interval) RENAME TO holdback_real_sleep_for;
ALTER FUNCTION pg_catalog.pg_sleep_until(timestamptz) RENAME TO holdback_real_sleep_until;
ALTER FUNCTION pg_catalog.age(timestamptz) RENAME TO holdback_real_age;
ALTER FUNCTION pg_catalog.age(timestamp) RENAME TO holdback_real_age;
ALTER FUNCTION pg_catalog.timeofday() RENAME TO holdback_real_timeofday;
GRANT USAGE ON SCHEMA holdback TO PUBLIC;
GRANT ALL ON ALL SEQUENCES IN SCHEMA holdback TO PUBLIC;

CREATE FUNCTION pg_catalog.now() RETURNS timestamptz STABLE LANGUAGE sql AS
$$ SELECT timestamptz 'epoch' + current_setting('holdback.now')::bigint * interval '1 microsecond' $$;
CREATE FUNCTION pg_catalog.clock_timestamp() RETURNS timestamptz LANGUAGE sql AS
$$ SELECT timestamptz 'epoch' + pg_sequence_last_value('holdback.clock') * interval '1 microsecond' $$;
CREATE FUNCTION pg_catalog.transaction_timestamp() RETURNS timestamptz STABLE LANGUAGE sql AS
$$ SELECT now() $$;
CREATE FUNCTION pg_catalog.statement_timestamp() RETURNS timestamptz STABLE LANGUAGE sql AS
$$ SELECT clock_timestamp() $$;

-- These five are keywords, which holdback rewrites into calls.
CREATE FUNCTION pg_catalog."current_timestamp"(int DEFAULT 6) RETURNS timestamptz STABLE LANGUAGE sql AS
$$ SELECT pg_catalog."timestamptz"(now(), $1) $$;
CREATE FUNCTION pg_catalog."localtimestamp"(int DEFAULT 6) RETURNS timestamp STABLE LANGUAGE sql AS
$$ SELECT pg_catalog."current_timestamp"($1)::timestamp $$;
CREATE FUNCTION pg_catalog."current_time"(int DEFAULT 6) RETURNS timetz STABLE LANGUAGE sql AS
$$ SELECT pg_catalog."current_timestamp"($1)::timetz $$;
CREATE FUNCTION pg_catalog."localtime"(int DEFAULT 6) RETURNS time STABLE LANGUAGE sql AS
$$ SELECT pg_catalog."current_timestamp"($1)::time $$;
CREATE FUNCTION pg_catalog."current_date"() RETURNS date STABLE LANGUAGE sql AS
$$ SELECT now()::date $$;

-- From random(), which each session seeds.
CREATE FUNCTION pg_catalog.gen_random_uuid() RETURNS uuid LANGUAGE sql AS
$$ SELECT overlay(overlay(md5(random()::text || random()::text) PLACING '4' FROM 13)
                  PLACING '8' FROM 17)::uuid $$;

-- Says how long, then waits for a lock that holdback opens when that much simulated time has passed.
CREATE FUNCTION pg_catalog.pg_sleep(seconds float8) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF seconds > 0 THEN
        RAISE LOG 'holdback sleeps %', seconds;
        PERFORM pg_advisory_lock_shared(1752132708, pg_backend_pid());
        PERFORM pg_advisory_unlock_shared(1752132708, pg_backend_pid());
    END IF;
END $$;
CREATE FUNCTION pg_catalog.pg_sleep_for(interval) RETURNS void LANGUAGE sql AS
$$ SELECT pg_sleep(extract(epoch FROM $1)::float8) $$;
CREATE FUNCTION pg_catalog.pg_sleep_until(timestamptz) RETURNS void LANGUAGE sql AS
$$ SELECT pg_sleep_for($1 - clock_timestamp()) $$;
CREATE FUNCTION pg_catalog.age(timestamptz) RETURNS interval STABLE LANGUAGE sql AS
$$ SELECT age(now()::date::timestamptz, $1) $$;
CREATE FUNCTION pg_catalog.age(timestamp) RETURNS interval STABLE LANGUAGE sql AS
$$ SELECT age(now()::date::timestamp, $1) $$;
CREATE FUNCTION pg_catalog.timeofday() RETURNS text LANGUAGE sql AS
$$ SELECT to_char(clock_timestamp(), 'Dy Mon DD HH24:MI:SS.US YYYY TZ') $$;

CREATE FUNCTION holdback.note_ddl() RETURNS event_trigger LANGUAGE plpgsql AS $$
BEGIN
    IF coalesce((SELECT bool_or(schema_name IS DISTINCT FROM 'pg_temp')
                 FROM pg_event_trigger_ddl_commands()), true) THEN
        PERFORM nextval('holdback.altered');
    END IF;
END $$;
CREATE EVENT TRIGGER holdback_ddl ON ddl_command_end EXECUTE FUNCTION holdback.note_ddl();

CREATE VIEW holdback.relations AS
SELECT c.oid::regclass AS relation, c.relkind AS kind
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'S') AND n.nspname !~ '^(pg_|information_schema$|holdback)'
  AND NOT EXISTS (SELECT FROM pg_depend WHERE objid = c.oid AND deptype = 'e');

CREATE FUNCTION holdback.forget_schema() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    name text;
BEGIN
    FOR name IN SELECT nspname FROM pg_namespace
                WHERE nspname !~ '^(pg_|information_schema$|holdback$)' LOOP
        EXECUTE format('DROP SCHEMA IF EXISTS %I CASCADE', name);
    END LOOP;
    CREATE SCHEMA public;
    GRANT ALL ON SCHEMA public TO PUBLIC;
END $$;

-- Notes, for each table and sequence, the statement that brings it back to how it is now.
CREATE FUNCTION holdback.remember() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    item record;
    columns text;
    statement text;
BEGIN
    DROP SCHEMA IF EXISTS holdback_rows CASCADE;
    CREATE SCHEMA holdback_rows;
    DELETE FROM holdback.restore;
    FOR item IN SELECT * FROM holdback.relations ORDER BY relation LOOP
        statement := NULL;
        IF item.kind = 'S' THEN
            EXECUTE format('SELECT format(''SELECT setval(%%s, %%s, %%L)'', %s, last_value, is_called)
                            FROM %s', item.relation::oid, item.relation) INTO statement;
        ELSIF pg_relation_size(item.relation) > 0 THEN
            SELECT string_agg(quote_ident(attname), ', ') INTO columns FROM pg_attribute
            WHERE attrelid = item.relation AND attnum > 0 AND NOT attisdropped AND attgenerated = '';
            EXECUTE format('CREATE TABLE holdback_rows.t%s AS SELECT %s FROM ONLY %s',
                           item.relation::oid, columns, item.relation);
            statement := format('INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE TABLE holdback_rows.t%s',
                                item.relation, columns, item.relation::oid);
        END IF;
        INSERT INTO holdback.restore VALUES (item.relation, statement);
    END LOOP;
    PERFORM setval('holdback.altered', 0);
END $$;

-- TRUNCATE, because after a DELETE new rows would land in other places and be read in another order.
CREATE FUNCTION holdback.reset() RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    used text;
    step text;
BEGIN
    IF pg_sequence_last_value('holdback.altered') > 0 THEN
        RETURN false;
    END IF;
    SELECT string_agg(relation::text, ', ') INTO used FROM holdback.restore
    WHERE coalesce(statement NOT LIKE 'SELECT%', true) AND pg_relation_size(relation) > 0;
    IF used IS NOT NULL THEN
        EXECUTE format('TRUNCATE %s CASCADE', used);
    END IF;
    FOR step IN SELECT statement FROM holdback.restore WHERE statement IS NOT NULL ORDER BY relation LOOP
        EXECUTE step;
    END LOOP;
    RETURN true;
END $$;

-- Only a superuser may own an event trigger or a foreign-data wrapper.
CREATE FUNCTION holdback.hand_over(loader regrole, owner regrole) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    step text;
BEGIN
    FOR step IN SELECT format('ALTER EVENT TRIGGER %I', evtname) FROM pg_event_trigger WHERE evtowner = loader
                UNION SELECT format('ALTER FOREIGN DATA WRAPPER %I', fdwname)
                FROM pg_foreign_data_wrapper WHERE fdwowner = loader LOOP
        EXECUTE step || ' OWNER TO CURRENT_USER';
    END LOOP;
    EXECUTE format('REASSIGN OWNED BY %s TO %s', loader, owner);
END $$;
