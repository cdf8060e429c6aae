
SELECT pg_catalog.set_config('search_path', '', false);
CREATE SCHEMA kuntur;
CREATE DOMAIN kuntur.key AS text COLLATE pg_catalog."C" NOT NULL;
CREATE FUNCTION kuntur.begin_commit(me text, number bigint) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
  DECLARE done bigint;
  BEGIN
    PERFORM fence(me);
    SELECT CASE WHEN holder = me THEN commits ELSE 0 END INTO done FROM progress FOR UPDATE;
    IF done < number - 1 THEN RAISE 'the database has lost commits that it had confirmed' USING ERRCODE = 'KU001'; END IF;
    UPDATE progress SET holder = me, commits = greatest(done, number);
    RETURN done < number;
  END $$;
CREATE FUNCTION kuntur.digest(text) RETURNS bytea
    LANGUAGE sql IMMUTABLE
    AS $_$ SELECT sha256(convert_to($1, 'UTF8')) $_$;
CREATE FUNCTION kuntur.fence(me text) RETURNS boolean
    LANGUAGE plpgsql
    AS $$ BEGIN
      PERFORM FROM kuntur.leader WHERE holder = me FOR KEY SHARE;
      IF NOT FOUND THEN RAISE 'another manager has taken over' USING ERRCODE = 'KU001'; END IF;
      RETURN true;
    END $$;
CREATE TABLE kuntur.accounts (
    negotiator kuntur.key,
    submitter kuntur.key,
    body text NOT NULL
);
CREATE TABLE kuntur.clusters (
    cluster bigint NOT NULL,
    body text NOT NULL
);
CREATE TABLE kuntur.counters (
    name kuntur.key,
    body text NOT NULL
);
CREATE TABLE kuntur.events (
    serial bigint NOT NULL,
    body text NOT NULL
);
CREATE TABLE kuntur.history (
    serial bigint NOT NULL,
    cluster bigint NOT NULL,
    proc bigint NOT NULL,
    access_point kuntur.key,
    owner kuntur.key,
    left_at_ms double precision NOT NULL,
    attributes text NOT NULL
);
CREATE TABLE kuntur.history_templates (
    cluster bigint NOT NULL,
    template text NOT NULL
);
CREATE TABLE kuntur.jobs (
    cluster bigint NOT NULL,
    proc bigint NOT NULL,
    body text NOT NULL
);
CREATE TABLE kuntur.leader (
    holder text NOT NULL,
    name text,
    seat text,
    expires_at timestamp with time zone NOT NULL
);
CREATE TABLE kuntur.log_cursors (
    access_point kuntur.key,
    path kuntur.key,
    body text NOT NULL
);
CREATE TABLE kuntur.machines (
    name kuntur.key,
    body text NOT NULL
);
CREATE TABLE kuntur.orders (
    id bigint NOT NULL,
    body text NOT NULL
);
CREATE TABLE kuntur.progress (
    schema integer NOT NULL,
    holder text NOT NULL,
    commits bigint NOT NULL
);
CREATE TABLE kuntur.reservations (
    cluster bigint NOT NULL,
    body text NOT NULL
);
CREATE TABLE kuntur.runs (
    run kuntur.key,
    body text NOT NULL
);
CREATE TABLE kuntur.secrets (
    name kuntur.key,
    body text NOT NULL
);
CREATE TABLE kuntur.sessions (
    id kuntur.key,
    body text NOT NULL
);
CREATE TABLE kuntur.tokens (
    id kuntur.key,
    body text NOT NULL
);
INSERT INTO kuntur.accounts VALUES ('NEGOTIATOR', 'ann@pool.test', '{"priority":0.5000396721723309,"atMs":1893456031165,"accumulated":20.009,"weightedAccumulated":20.009,"beginMs":1893456001040,"lastUseMs":1893456021052}');
INSERT INTO kuntur.accounts VALUES ('NEGOTIATOR', 'bob@pool.test', '{"priority":0.5,"atMs":1893456031292,"accumulated":0,"weightedAccumulated":0,"beginMs":0,"lastUseMs":0,"factor":5}');
INSERT INTO kuntur.clusters VALUES (2, '{"accessPoint":"access","owner":"ann","template":{"JobStatus":1,"JobPrio":0,"NumJobStarts":0,"Requirements":true,"RequestCpus":1,"RequestMemory":128,"RequestDisk":1024,"UserLog":"","RunsForSeconds":3600,"ExitsWith":0,"MyType":"Job","TargetType":"Machine","ClusterId":2,"Owner":"ann","User":"ann@pool.test","QDate":1893456031,"EnteredCurrentStatus":1893456031,"TotalSubmitProcs":3},"size":3,"revealed":3}');
INSERT INTO kuntur.clusters VALUES (3, '{"accessPoint":"access","owner":"bob","template":{"JobStatus":1,"JobPrio":0,"NumJobStarts":0,"Requirements":true,"RequestCpus":1,"RequestMemory":128,"RequestDisk":1024,"UserLog":"/bob.log","JobMaterializeLimit":1,"RunsForSeconds":10,"ExitsWith":0,"MyType":"Job","TargetType":"Machine","ClusterId":3,"Owner":"bob","User":"bob@pool.test","QDate":1893456032,"EnteredCurrentStatus":1893456032,"TotalSubmitProcs":2},"size":2,"revealed":1}');
INSERT INTO kuntur.counters VALUES ('cluster', '3');
INSERT INTO kuntur.counters VALUES ('epoch', '1893456000');
INSERT INTO kuntur.events VALUES (6, '{"accessPoint":"access","owner":"bob","path":"/bob.log","format":"text","event":{"kind":"submit","cluster":3,"proc":0,"atMs":1893456032316,"host":"<127.0.0.1:0?alias=access&noUDP>","notes":[]},"jobCount":1}');
INSERT INTO kuntur.history VALUES (1, 1, 0, 'access', 'ann', 1893456011056, '{"ExitsWith":0,"ProcId":0,"GlobalJobId":"access#1.0#1893456001","CurrentHosts":0,"LastMatchTime":1893456001,"JobCurrentStartDate":1893456001,"NumJobMatches":1,"NumShadowStarts":1,"JobRunCount":1,"CpusProvisioned":1,"MemoryProvisioned":128,"DiskProvisioned":1024,"JobStatus":4,"LastJobStatus":2,"EnteredCurrentStatus":1893456011,"JobStartDate":1893456001,"JobCurrentStartExecutingDate":1893456001,"NumJobStarts":1,"RemoteUserCpu":{"expr":"0.0"},"RemoteSysCpu":{"expr":"0.0"},"CpusUsage":{"expr":"0.0"},"LastRemoteHost":"slot1_1@node","LastRemoteWallClockTime":{"expr":"10.0"},"RemoteWallClockTime":{"expr":"10.0"},"CumulativeSlotTime":{"expr":"10.0"},"CumulativeRemoteUserCpu":{"expr":"0.0"},"CumulativeRemoteSysCpu":{"expr":"0.0"},"BytesSent":{"expr":"0.0"},"BytesRecvd":{"expr":"0.0"},"CommittedTime":10,"CommittedSlotTime":{"expr":"10.0"},"NumJobCompletions":1,"ExitBySignal":false,"ExitCode":0,"CompletionDate":1893456011}');
INSERT INTO kuntur.history VALUES (2, 1, 1, 'access', 'ann', 1893456021060, '{"ExitsWith":3,"ProcId":1,"GlobalJobId":"access#1.1#1893456001","CurrentHosts":0,"LastMatchTime":1893456011,"JobCurrentStartDate":1893456011,"NumJobMatches":1,"NumShadowStarts":1,"JobRunCount":1,"CpusProvisioned":1,"MemoryProvisioned":128,"DiskProvisioned":1024,"JobStatus":4,"LastJobStatus":2,"EnteredCurrentStatus":1893456021,"JobStartDate":1893456011,"JobCurrentStartExecutingDate":1893456011,"NumJobStarts":1,"RemoteUserCpu":{"expr":"0.0"},"RemoteSysCpu":{"expr":"0.0"},"CpusUsage":{"expr":"0.0"},"LastRemoteHost":"slot1_1@node","LastRemoteWallClockTime":{"expr":"10.0"},"RemoteWallClockTime":{"expr":"10.0"},"CumulativeSlotTime":{"expr":"10.0"},"CumulativeRemoteUserCpu":{"expr":"0.0"},"CumulativeRemoteSysCpu":{"expr":"0.0"},"BytesSent":{"expr":"0.0"},"BytesRecvd":{"expr":"0.0"},"CommittedTime":10,"CommittedSlotTime":{"expr":"10.0"},"NumJobCompletions":1,"ExitBySignal":false,"ExitCode":3,"CompletionDate":1893456021}');
INSERT INTO kuntur.history_templates VALUES (1, '{"JobStatus":1,"JobPrio":0,"NumJobStarts":0,"Requirements":true,"RequestCpus":1,"RequestMemory":128,"RequestDisk":1024,"UserLog":"/ann.log","RunsForSeconds":10,"MyType":"Job","TargetType":"Machine","ClusterId":1,"Owner":"ann","User":"ann@pool.test","QDate":1893456001,"EnteredCurrentStatus":1893456001,"TotalSubmitProcs":2}');
INSERT INTO kuntur.jobs VALUES (2, 0, '{"ProcId":0,"GlobalJobId":"access#2.0#1893456031","RemoteHost":"slot1_1@node","RemoteSlotID":1,"CurrentHosts":1,"LastMatchTime":1893456031,"ShadowBday":1893456031,"JobCurrentStartDate":1893456031,"NumJobMatches":1,"NumShadowStarts":1,"JobRunCount":1,"CpusProvisioned":1,"MemoryProvisioned":128,"DiskProvisioned":1024,"JobStatus":2,"LastJobStatus":1,"EnteredCurrentStatus":1893456031,"JobStartDate":1893456031,"JobCurrentStartExecutingDate":1893456031,"NumJobStarts":1}');
INSERT INTO kuntur.jobs VALUES (2, 1, '{"Sample":"año\n1","Weight":{"expr":"2.0 * RequestCpus"},"ProcId":1,"GlobalJobId":"access#2.1#1893456031"}');
INSERT INTO kuntur.jobs VALUES (2, 2, '{"ProcId":2,"GlobalJobId":"access#2.2#1893456031","HoldReason":"test (by user ann)","HoldReasonCode":1,"HoldReasonSubCode":0,"NumHolds":1,"NumSystemHolds":0,"JobStatus":5,"LastJobStatus":1,"EnteredCurrentStatus":1893456031}');
INSERT INTO kuntur.jobs VALUES (3, 0, '{"ProcId":0,"GlobalJobId":"access#3.0#1893456032"}');
INSERT INTO kuntur.jobs VALUES (3, 1, '{"ProcId":1,"GlobalJobId":"access#3.1#1893456032"}');
INSERT INTO kuntur.leader VALUES ('ca110138-021b-4b35-aa18-8b5d93e7e118', 'a test', '0cbb4a07-474e-42ab-8194-24581d604d26', '-infinity');
INSERT INTO kuntur.log_cursors VALUES ('access', '/ann.log', '{"inode":"/ann.log","offset":6,"atMs":1893456021060}');
INSERT INTO kuntur.machines VALUES ('node', '{"joinedAtMs":1893456000025}');
INSERT INTO kuntur.machines VALUES ('old', '{"joinedAtMs":1893456000028}');
INSERT INTO kuntur.machines VALUES ('sick', '{"joinedAtMs":1893456000024}');
INSERT INTO kuntur.orders VALUES (1, '{"kind":"quarantine","author":"admin","reason":"out of swap","id":1,"machine":"sick","atMs":1893456001006}');
INSERT INTO kuntur.orders VALUES (2, '{"kind":"drain","speed":"graceful","onCompletion":"nothing","author":"admin","reason":"new disks","id":2,"machine":"old","atMs":1893456001014,"completedAtMs":1893456001014}');
INSERT INTO kuntur.orders VALUES (3, '{"kind":"cap","cpus":1,"isPercent":false,"author":"admin","reason":"too warm","id":3,"machine":"node","atMs":1893456001021}');
INSERT INTO kuntur.progress VALUES (3, 'ca110138-021b-4b35-aa18-8b5d93e7e118', 1);
INSERT INTO kuntur.reservations VALUES (1, '{"accessPoint":"access","owner":"ann","atMs":1893456001029,"used":true}');
INSERT INTO kuntur.reservations VALUES (2, '{"accessPoint":"access","owner":"ann","atMs":1893456031155,"used":true}');
INSERT INTO kuntur.reservations VALUES (3, '{"accessPoint":"access","owner":"bob","atMs":1893456032305,"used":true}');
INSERT INTO kuntur.runs VALUES ('1893456000-3', '{"id":"1893456000-3","cluster":2,"proc":0,"machine":"node","slotName":"slot1_1@node","claim":{"slotId":1,"dynamicId":1,"resources":{"Cpus":1,"Memory":128,"Disk":1024},"assets":{}},"charge":{"submitter":"ann@pool.test","weight":1,"limits":[]},"negotiators":["NEGOTIATOR"],"leaseSeconds":2400,"vacateSeconds":600,"matchedAtMs":1893456031165,"executingSinceMs":1893456031170}');
INSERT INTO kuntur.tokens VALUES ('00000000000a', '{"holder":{"kind":"user","account":"bob","domain":"pool.test"},"publicKey":"kkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkk","scopes":["READ"],"issuedBy":"admin","issuedAtMs":1,"id":"00000000000a"}');
INSERT INTO kuntur.tokens VALUES ('00000000000b', '{"holder":{"kind":"user","account":"bob","domain":"pool.test"},"publicKey":"kkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkk","scopes":["READ"],"issuedBy":"admin","issuedAtMs":1,"id":"00000000000b","revokedAtMs":1893456031297}');
ALTER TABLE ONLY kuntur.clusters
    ADD CONSTRAINT clusters_pkey PRIMARY KEY (cluster);
ALTER TABLE ONLY kuntur.events
    ADD CONSTRAINT events_pkey PRIMARY KEY (serial);
ALTER TABLE ONLY kuntur.history
    ADD CONSTRAINT history_pkey PRIMARY KEY (serial);
ALTER TABLE ONLY kuntur.history_templates
    ADD CONSTRAINT history_templates_pkey PRIMARY KEY (cluster);
ALTER TABLE ONLY kuntur.jobs
    ADD CONSTRAINT jobs_pkey PRIMARY KEY (cluster, proc);
ALTER TABLE ONLY kuntur.leader
    ADD CONSTRAINT leader_pkey PRIMARY KEY (holder);
ALTER TABLE ONLY kuntur.orders
    ADD CONSTRAINT orders_pkey PRIMARY KEY (id);
ALTER TABLE ONLY kuntur.reservations
    ADD CONSTRAINT reservations_pkey PRIMARY KEY (cluster);
CREATE UNIQUE INDEX accounts_digest_digest1_idx ON kuntur.accounts USING btree (kuntur.digest((negotiator)::text), kuntur.digest((submitter)::text));
CREATE UNIQUE INDEX counters_digest_idx ON kuntur.counters USING btree (kuntur.digest((name)::text));
CREATE INDEX history_by_cluster ON kuntur.history USING btree (cluster, serial);
CREATE INDEX history_by_job ON kuntur.history USING btree (cluster, proc);
CREATE INDEX history_by_owner ON kuntur.history USING btree (owner, serial);
CREATE UNIQUE INDEX log_cursors_digest_digest1_idx ON kuntur.log_cursors USING btree (kuntur.digest((access_point)::text), kuntur.digest((path)::text));
CREATE UNIQUE INDEX machines_digest_idx ON kuntur.machines USING btree (kuntur.digest((name)::text));
CREATE UNIQUE INDEX runs_digest_idx ON kuntur.runs USING btree (kuntur.digest((run)::text));
CREATE UNIQUE INDEX secrets_digest_idx ON kuntur.secrets USING btree (kuntur.digest((name)::text));
CREATE UNIQUE INDEX sessions_digest_idx ON kuntur.sessions USING btree (kuntur.digest((id)::text));
CREATE UNIQUE INDEX tokens_digest_idx ON kuntur.tokens USING btree (kuntur.digest((id)::text));
