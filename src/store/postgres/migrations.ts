import { type Migration, RUNS_WITH_STATES } from "../migrations.ts";

/** The SQLSTATE with which the database refuses a manager that may no longer write. */
export const DEPOSED = "KU001";

/**
 * What managers of every version share, so it never changes. Only the leader migrates the rest.
 *
 * Each write takes a key-share lock on the leader's row. Since `holder` is a key, a takeover waits for the writes under
 * way and fails all later ones, while a renewal of the lease waits for nothing.
 */
export const FOUNDATION = `
  SELECT pg_advisory_xact_lock(hashtext('kuntur'));
  DO $do$ BEGIN
    IF to_regclass('kuntur.leader') IS NOT NULL THEN RETURN; END IF;
    IF to_regnamespace('kuntur') IS NULL THEN CREATE SCHEMA kuntur; END IF;
    CREATE TABLE kuntur.leader (holder text PRIMARY KEY, name text, seat text, expires_at timestamptz NOT NULL);
    INSERT INTO kuntur.leader VALUES ('', NULL, NULL, '-infinity');
    CREATE TABLE kuntur.progress (schema integer NOT NULL, holder text NOT NULL, commits bigint NOT NULL);
    INSERT INTO kuntur.progress VALUES (0, '', 0);
    CREATE FUNCTION kuntur.fence(me text) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
      PERFORM FROM kuntur.leader WHERE holder = me FOR KEY SHARE;
      IF NOT FOUND THEN RAISE 'another manager has taken over' USING ERRCODE = '${DEPOSED}'; END IF;
      RETURN true;
    END $$;
  END $do$`;

/**
 * Schema N is what the first N of these make. Bodies are `text`, since `jsonb` cannot hold all that JSON can. Keys of
 * text are indexed by their digests, since an index entry is limited to less than the length of a path.
 */
export const MIGRATIONS: readonly Migration[] = [
  `
  CREATE FUNCTION digest(text) RETURNS bytea LANGUAGE sql IMMUTABLE AS $$ SELECT sha256(convert_to($1, 'UTF8')) $$;
  CREATE DOMAIN key AS text COLLATE "C" NOT NULL;

  -- False if an earlier try at this commit got through. It writes even then, and so waits for the replicas.
  CREATE FUNCTION begin_commit(me text, number bigint) RETURNS boolean LANGUAGE plpgsql AS $$
  DECLARE done bigint;
  BEGIN
    PERFORM fence(me);
    SELECT CASE WHEN holder = me THEN commits ELSE 0 END INTO done FROM progress FOR UPDATE;
    IF done < number - 1 THEN RAISE 'the database has lost commits that it had confirmed' USING ERRCODE = '${DEPOSED}'; END IF;
    UPDATE progress SET holder = me, commits = greatest(done, number);
    RETURN done < number;
  END $$;

  CREATE TABLE counters (name key, body text NOT NULL);
  CREATE UNIQUE INDEX ON counters (digest(name));
  CREATE TABLE reservations (cluster bigint PRIMARY KEY, body text NOT NULL);
  CREATE TABLE clusters (cluster bigint PRIMARY KEY, body text NOT NULL);
  CREATE TABLE jobs (cluster bigint, proc bigint, body text NOT NULL, PRIMARY KEY (cluster, proc));
  CREATE TABLE runs (run key, body text NOT NULL);
  CREATE UNIQUE INDEX ON runs (digest(run));
  CREATE TABLE machines (name key, body text NOT NULL);
  CREATE UNIQUE INDEX ON machines (digest(name));
  CREATE TABLE orders (id bigint PRIMARY KEY, body text NOT NULL);
  CREATE TABLE accounts (negotiator key, submitter key, body text NOT NULL);
  CREATE UNIQUE INDEX ON accounts (digest(negotiator), digest(submitter));
  CREATE TABLE secrets (name key, body text NOT NULL);
  CREATE UNIQUE INDEX ON secrets (digest(name));
  CREATE TABLE tokens (id key, body text NOT NULL);
  CREATE UNIQUE INDEX ON tokens (digest(id));
  CREATE TABLE events (serial bigint PRIMARY KEY, body text NOT NULL);
  CREATE TABLE log_cursors (access_point key, path key, body text NOT NULL);
  CREATE UNIQUE INDEX ON log_cursors (digest(access_point), digest(path));

  CREATE TABLE history (
    serial bigint PRIMARY KEY,
    cluster bigint NOT NULL,
    proc bigint NOT NULL,
    access_point key,
    owner key,
    left_at_ms double precision NOT NULL,
    attributes text NOT NULL
  );
  CREATE INDEX history_by_job ON history (cluster, proc);
  CREATE INDEX history_by_owner ON history (owner, serial);
  CREATE TABLE history_templates (cluster bigint PRIMARY KEY, template text NOT NULL);
  `,
  `
  CREATE TABLE sessions (id key, body text NOT NULL);
  CREATE UNIQUE INDEX ON sessions (digest(id));
  `,
  "CREATE INDEX history_by_cluster ON history (cluster, serial)",
  `
  CREATE TABLE identity (name key, body text NOT NULL);
  CREATE UNIQUE INDEX ON identity (digest(name));
  CREATE TABLE set_aside (name key, body text NOT NULL);
  CREATE UNIQUE INDEX ON set_aside (digest(name));
  `,
  RUNS_WITH_STATES,
  "CREATE TABLE discards (run key, body text NOT NULL); CREATE UNIQUE INDEX ON discards (digest(run))",
  `
  CREATE TABLE imports (name key, body text NOT NULL);
  CREATE UNIQUE INDEX ON imports (digest(name));
  `,
  `
  CREATE TABLE usage_runs (serial bigint PRIMARY KEY, body text NOT NULL);
  CREATE TABLE usage_sums (start_ms bigint PRIMARY KEY, body text NOT NULL);
  CREATE TABLE access_points (name key, body text NOT NULL);
  CREATE UNIQUE INDEX ON access_points (digest(name));
  CREATE TABLE site_records (serial bigint PRIMARY KEY, body text NOT NULL);
  `,
  `
  CREATE TABLE notifications (name key, body text NOT NULL);
  CREATE UNIQUE INDEX ON notifications (digest(name));
  `,
  "ALTER TABLE history ADD COLUMN outcome text NOT NULL DEFAULT ''",
];
