import { expect, test } from "vitest";
import { formatEvent } from "../../../src/languages/joblog/index.ts";
import { runOffline, squeezed } from "./offline.ts";

const cpu = (userSeconds) => ({ userSeconds, systemSeconds: 60, bytesSent: 0, bytesReceived: 0 });
const start = (host) => ({ kind: "execute", host: `<10.0.0.${host}:9618>`, slotName: `slot1@n${host}.example.org` });
const SUBMIT = { kind: "submit", host: "<10.0.0.9:9618>" };
const EVENTS = [
  [0, 0, SUBMIT],
  [1, 0, SUBMIT],
  [2, 0, SUBMIT],
  [0, 1, start(1)],
  [1, 1, start(2)],
  [0, 31, { kind: "evicted", run: cpu(600), resources: [] }],
  [2, 32, { kind: "held", reason: "lunch", code: 13, subcode: 2 }],
  [0, 40, start(2)],
  [0, 130, { kind: "terminated", exit: { kind: "code", code: 3 }, run: cpu(2640), total: cpu(3240), resources: [] }],
];

function logAs(format) {
  const event = ([proc, minute, body]) => ({ cluster: 7, proc, atMs: Date.UTC(2027, 2, 1, 9, minute), ...body });
  return EVENTS.map((row) => formatEvent(event(row), format)).join("");
}

const run = (words, log = logAs("text")) => runOffline(words.split(" "), { log });

test.each(["text", "xml"])("a %s log gives its jobs' states, also while its last event is half written", (format) => {
  const log = `${logAs(format)}005 (007.001.000) 2027-03-01`;
  const fields = "JobStatus ExitCode NumJobStarts RemoteWallClockTime RemoteUserCpu HoldReasonCode";
  expect(squeezed(run(`history -userlog log -af:j ${fields}`, log).stdout)).toEqual([
    "7.0 4 3 2 7200.0 3240.0 undefined",
    "7.1 2 undefined 1 0.0 0.0 undefined",
    "7.2 5 undefined 0 0.0 0.0 13",
  ]);
  expect(run("q -userlog log -hold -af HoldReason", log).stdout).toBe("lunch\n");
});

test("the attributes that HTCondor has added to a log are the job's", () => {
  const added = '028 (007.002.000) 2027-03-01 11:11:00 Job ad information event triggered.\nProc = 2\nTag = "x"\n...\n';
  const log = logAs("text").replace(/(?=001 \(007.000)/, added);
  expect(run("q -userlog log 7.2 -af Tag Proc", log).stdout).toBe("x undefined\n");
});

test("condor_userlog sums the runs by machine and by job", () => {
  expect(squeezed(run("userlog log").stdout.replace(/ +\d+\/\d+ +\d\d:\d\d/g, ""))).toEqual([
    "Job Host Start Time Evict Time Wall Time Good Time CPU Usage",
    "7.0 10.0.0.1 0+00:30 0+00:00 0+00:00",
    "7.0 10.0.0.2 0+01:30 0+01:30 0+00:45",
    "Host/Job Wall Time Good Time CPU Usage Avg Alloc Avg Lost Goodput Util.",
    "10.0.0.1 0+00:30 0+00:00 0+00:00 0+00:30 0+00:30 0.0% 0.0%",
    "10.0.0.2 0+01:30 0+01:30 0+00:45 0+01:30 0+00:00 100.0% 50.0%",
    "7.0 0+02:00 0+01:30 0+00:45 0+01:00 0+00:30 75.0% 50.0%",
    "Total 0+02:00 0+01:30 0+00:45 0+01:00 0+00:30 75.0% 50.0%",
  ]);
  expect(JSON.parse(run("userlog -evict -hostname -j 7 --json log").stdout).runs).toMatchObject([
    { job: "7.0", host: "n1.example.org", wallSeconds: 1800 },
  ]);
});

test("a log that is missing is an error, and another kind of file gets a warning", () => {
  expect(run("q -userlog gone")).toMatchObject({ status: 1, stderr: expect.stringContaining("Couldn't open gone") });
  expect(run("history -userlog log -af Owner", "queue\n").stderr).toBe("WARNING: log has no job events\n");
});
