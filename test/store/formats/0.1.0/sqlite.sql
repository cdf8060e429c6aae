PRAGMA user_version = 4;
CREATE TABLE counters (name TEXT PRIMARY KEY, body TEXT NOT NULL);
INSERT INTO counters VALUES ('cluster', '3');
INSERT INTO counters VALUES ('epoch', '1893456000');
CREATE TABLE reservations (cluster INTEGER PRIMARY KEY, body TEXT NOT NULL);
INSERT INTO reservations VALUES (1, '{"accessPoint":"access","owner":"ann","atMs":1893456001029,"used":true}');
INSERT INTO reservations VALUES (2, '{"accessPoint":"access","owner":"ann","atMs":1893456031155,"used":true}');
INSERT INTO reservations VALUES (3, '{"accessPoint":"access","owner":"bob","atMs":1893456032305,"used":true}');
CREATE TABLE clusters (cluster INTEGER PRIMARY KEY, body TEXT NOT NULL);
INSERT INTO clusters VALUES (2, '{"accessPoint":"access","owner":"ann","template":{"JobStatus":1,"JobPrio":0,"NumJobStarts":0,"Requirements":true,"RequestCpus":1,"RequestMemory":128,"RequestDisk":1024,"UserLog":"","RunsForSeconds":3600,"ExitsWith":0,"MyType":"Job","TargetType":"Machine","ClusterId":2,"Owner":"ann","User":"ann@pool.test","QDate":1893456031,"EnteredCurrentStatus":1893456031,"TotalSubmitProcs":3},"size":3,"revealed":3}');
INSERT INTO clusters VALUES (3, '{"accessPoint":"access","owner":"bob","template":{"JobStatus":1,"JobPrio":0,"NumJobStarts":0,"Requirements":true,"RequestCpus":1,"RequestMemory":128,"RequestDisk":1024,"UserLog":"/bob.log","JobMaterializeLimit":1,"RunsForSeconds":10,"ExitsWith":0,"MyType":"Job","TargetType":"Machine","ClusterId":3,"Owner":"bob","User":"bob@pool.test","QDate":1893456032,"EnteredCurrentStatus":1893456032,"TotalSubmitProcs":2},"size":2,"revealed":1}');
CREATE TABLE jobs (cluster INTEGER, proc INTEGER, body TEXT NOT NULL, PRIMARY KEY (cluster, proc)) WITHOUT ROWID;
INSERT INTO jobs VALUES (2, 0, '{"ProcId":0,"GlobalJobId":"access#2.0#1893456031","RemoteHost":"slot1_1@node","RemoteSlotID":1,"CurrentHosts":1,"LastMatchTime":1893456031,"ShadowBday":1893456031,"JobCurrentStartDate":1893456031,"NumJobMatches":1,"NumShadowStarts":1,"JobRunCount":1,"CpusProvisioned":1,"MemoryProvisioned":128,"DiskProvisioned":1024,"JobStatus":2,"LastJobStatus":1,"EnteredCurrentStatus":1893456031,"JobStartDate":1893456031,"JobCurrentStartExecutingDate":1893456031,"NumJobStarts":1}');
INSERT INTO jobs VALUES (2, 1, '{"Sample":"año\n1","Weight":{"expr":"2.0 * RequestCpus"},"ProcId":1,"GlobalJobId":"access#2.1#1893456031"}');
INSERT INTO jobs VALUES (2, 2, '{"ProcId":2,"GlobalJobId":"access#2.2#1893456031","HoldReason":"test (by user ann)","HoldReasonCode":1,"HoldReasonSubCode":0,"NumHolds":1,"NumSystemHolds":0,"JobStatus":5,"LastJobStatus":1,"EnteredCurrentStatus":1893456031}');
INSERT INTO jobs VALUES (3, 0, '{"ProcId":0,"GlobalJobId":"access#3.0#1893456032"}');
INSERT INTO jobs VALUES (3, 1, '{"ProcId":1,"GlobalJobId":"access#3.1#1893456032"}');
CREATE TABLE runs (run TEXT PRIMARY KEY, body TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO runs VALUES ('1893456000-3', '{"id":"1893456000-3","cluster":2,"proc":0,"machine":"node","slotName":"slot1_1@node","claim":{"slotId":1,"dynamicId":1,"resources":{"Cpus":1,"Memory":128,"Disk":1024},"assets":{}},"charge":{"submitter":"ann@pool.test","weight":1,"limits":[]},"negotiators":["NEGOTIATOR"],"leaseSeconds":2400,"vacateSeconds":600,"matchedAtMs":1893456031165,"executingSinceMs":1893456031170}');
CREATE TABLE machines (name TEXT PRIMARY KEY, body TEXT NOT NULL);
INSERT INTO machines VALUES ('node', '{"joinedAtMs":1893456000025}');
INSERT INTO machines VALUES ('old', '{"joinedAtMs":1893456000028}');
INSERT INTO machines VALUES ('sick', '{"joinedAtMs":1893456000024}');
CREATE TABLE orders (id INTEGER PRIMARY KEY, body TEXT NOT NULL);
INSERT INTO orders VALUES (1, '{"kind":"quarantine","author":"admin","reason":"out of swap","id":1,"machine":"sick","atMs":1893456001006}');
INSERT INTO orders VALUES (2, '{"kind":"drain","speed":"graceful","onCompletion":"nothing","author":"admin","reason":"new disks","id":2,"machine":"old","atMs":1893456001014,"completedAtMs":1893456001014}');
INSERT INTO orders VALUES (3, '{"kind":"cap","cpus":1,"isPercent":false,"author":"admin","reason":"too warm","id":3,"machine":"node","atMs":1893456001021}');
CREATE TABLE accounts (negotiator TEXT, submitter TEXT, body TEXT NOT NULL, PRIMARY KEY (negotiator, submitter)) WITHOUT ROWID;
INSERT INTO accounts VALUES ('NEGOTIATOR', 'ann@pool.test', '{"priority":0.5000396721723309,"atMs":1893456031165,"accumulated":20.009,"weightedAccumulated":20.009,"beginMs":1893456001040,"lastUseMs":1893456021052}');
INSERT INTO accounts VALUES ('NEGOTIATOR', 'bob@pool.test', '{"priority":0.5,"atMs":1893456031292,"accumulated":0,"weightedAccumulated":0,"beginMs":0,"lastUseMs":0,"factor":5}');
CREATE TABLE events (serial INTEGER PRIMARY KEY, body TEXT NOT NULL);
INSERT INTO events VALUES (6, '{"accessPoint":"access","owner":"bob","path":"/bob.log","format":"text","event":{"kind":"submit","cluster":3,"proc":0,"atMs":1893456032316,"host":"<127.0.0.1:0?alias=access&noUDP>","notes":[]},"jobCount":1}');
CREATE TABLE log_cursors (access_point TEXT, path TEXT, body TEXT NOT NULL, PRIMARY KEY (access_point, path)) WITHOUT ROWID;
INSERT INTO log_cursors VALUES ('access', '/ann.log', '{"inode":"/ann.log","offset":6,"atMs":1893456021060}');
CREATE TABLE history (
    serial INTEGER PRIMARY KEY,
    cluster INTEGER NOT NULL,
    proc INTEGER NOT NULL,
    access_point TEXT NOT NULL,
    owner TEXT NOT NULL,
    left_at_ms INTEGER NOT NULL,
    attributes TEXT NOT NULL
  );
INSERT INTO history VALUES (1, 1, 0, 'access', 'ann', 1893456011056, '{"ExitsWith":0,"ProcId":0,"GlobalJobId":"access#1.0#1893456001","CurrentHosts":0,"LastMatchTime":1893456001,"JobCurrentStartDate":1893456001,"NumJobMatches":1,"NumShadowStarts":1,"JobRunCount":1,"CpusProvisioned":1,"MemoryProvisioned":128,"DiskProvisioned":1024,"JobStatus":4,"LastJobStatus":2,"EnteredCurrentStatus":1893456011,"JobStartDate":1893456001,"JobCurrentStartExecutingDate":1893456001,"NumJobStarts":1,"RemoteUserCpu":{"expr":"0.0"},"RemoteSysCpu":{"expr":"0.0"},"CpusUsage":{"expr":"0.0"},"LastRemoteHost":"slot1_1@node","LastRemoteWallClockTime":{"expr":"10.0"},"RemoteWallClockTime":{"expr":"10.0"},"CumulativeSlotTime":{"expr":"10.0"},"CumulativeRemoteUserCpu":{"expr":"0.0"},"CumulativeRemoteSysCpu":{"expr":"0.0"},"BytesSent":{"expr":"0.0"},"BytesRecvd":{"expr":"0.0"},"CommittedTime":10,"CommittedSlotTime":{"expr":"10.0"},"NumJobCompletions":1,"ExitBySignal":false,"ExitCode":0,"CompletionDate":1893456011}');
INSERT INTO history VALUES (2, 1, 1, 'access', 'ann', 1893456021060, '{"ExitsWith":3,"ProcId":1,"GlobalJobId":"access#1.1#1893456001","CurrentHosts":0,"LastMatchTime":1893456011,"JobCurrentStartDate":1893456011,"NumJobMatches":1,"NumShadowStarts":1,"JobRunCount":1,"CpusProvisioned":1,"MemoryProvisioned":128,"DiskProvisioned":1024,"JobStatus":4,"LastJobStatus":2,"EnteredCurrentStatus":1893456021,"JobStartDate":1893456011,"JobCurrentStartExecutingDate":1893456011,"NumJobStarts":1,"RemoteUserCpu":{"expr":"0.0"},"RemoteSysCpu":{"expr":"0.0"},"CpusUsage":{"expr":"0.0"},"LastRemoteHost":"slot1_1@node","LastRemoteWallClockTime":{"expr":"10.0"},"RemoteWallClockTime":{"expr":"10.0"},"CumulativeSlotTime":{"expr":"10.0"},"CumulativeRemoteUserCpu":{"expr":"0.0"},"CumulativeRemoteSysCpu":{"expr":"0.0"},"BytesSent":{"expr":"0.0"},"BytesRecvd":{"expr":"0.0"},"CommittedTime":10,"CommittedSlotTime":{"expr":"10.0"},"NumJobCompletions":1,"ExitBySignal":false,"ExitCode":3,"CompletionDate":1893456021}');
CREATE INDEX history_by_job ON history (cluster, proc);
CREATE INDEX history_by_owner ON history (owner);
CREATE TABLE history_templates (cluster INTEGER PRIMARY KEY, template TEXT NOT NULL);
INSERT INTO history_templates VALUES (1, '{"JobStatus":1,"JobPrio":0,"NumJobStarts":0,"Requirements":true,"RequestCpus":1,"RequestMemory":128,"RequestDisk":1024,"UserLog":"/ann.log","RunsForSeconds":10,"MyType":"Job","TargetType":"Machine","ClusterId":1,"Owner":"ann","User":"ann@pool.test","QDate":1893456001,"EnteredCurrentStatus":1893456001,"TotalSubmitProcs":2}');
CREATE TABLE secrets (name TEXT PRIMARY KEY, body TEXT NOT NULL);
CREATE TABLE tokens (id TEXT PRIMARY KEY, body TEXT NOT NULL);
INSERT INTO tokens VALUES ('00000000000a', '{"holder":{"kind":"user","account":"bob","domain":"pool.test"},"publicKey":"kkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkk","scopes":["READ"],"issuedBy":"admin","issuedAtMs":1,"id":"00000000000a"}');
INSERT INTO tokens VALUES ('00000000000b', '{"holder":{"kind":"user","account":"bob","domain":"pool.test"},"publicKey":"kkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkk","scopes":["READ"],"issuedBy":"admin","issuedAtMs":1,"id":"00000000000b","revokedAtMs":1893456031297}');
CREATE TABLE sessions (id TEXT PRIMARY KEY, body TEXT NOT NULL);
CREATE INDEX history_by_cluster ON history (cluster);
