import { release } from "node:os";
import { afterAll, beforeAll, expect, test } from "vitest";
import { startPool, until } from "../support/pool.ts";

let pool;
beforeAll(async () => {
  pool = await startPool({ knobs: { MAXJOBRETIREMENTTIME: 3600 } });
});
afterAll(() => pool.stop());

test("a job's transfers are in its log and its ad, and its requests are numbers in .job.ad", async () => {
  pool.write("in/a", "a");
  pool.write("in/b", "b");
  pool.write("job.sh", "#!/bin/sh\ngrep ^RequestMemory .job.ad\ntouch made\n");
  const job = await pool.submit(
    "executable = job.sh\nshould_transfer_files = YES\ntransfer_input_files = in\nrequest_memory = 100 * RequestCpus + 7\noutput = out\nlog = log\nqueue",
  );
  const inOrder = "QDate <= TransferInStarted && TransferInFinished <= JobCurrentStartTransferOutputDate";
  const files = ["TransferInputStats.CedarFilesCountLastRun", "TransferOutputStats.CedarFilesCountTotal"];
  expect(await pool.finished(job, inOrder, ...files, "BlockWriteKbytes >= 0")).toBe("true 3 2 true");
  expect(pool.read("out")).toBe("RequestMemory = 107\n");
  const [received, sent] = [pool.read("job.sh").length + 2, pool.read("out").length];
  expect(await pool.finished(job, "int(BytesRecvd)", "int(BytesSent)")).toBe(`${received} ${sent}`);
  expect(pool.read("log")).toMatch(new RegExp(`\t${sent}  -  Total Bytes Sent.*\n\t${received}  -  Total Bytes Rec`));
  const events = pool.read("log").match(/(?<=^\d{3} \S+ \S+ \S+ )\w+ \w+( \w+put)?/gm);
  // A job that is held up gets measured while it runs, as well as at its end.
  expect(events.filter((event, index) => event !== "Image size" || events[index - 1] !== event)).toEqual([
    "Job submitted",
    "Started transferring input",
    "Finished transferring input",
    "Job executing",
    "Image size",
    "Started transferring output",
    "Finished transferring output",
    "Job terminated",
  ]);
});

test("each daemon's ad tells of its own process", async () => {
  expect(await pool.output(["status", "-limit", "1", "-af", "UtsnameRelease"])).toBe(release());
  await until(() => pool.output(["status", "-master", "-constraint", "isInteger(PID)", "-af", "Name"]));
  const isSound = "DaemonCoreDutyCycle > 0 && DaemonCoreDutyCycle <= 1 && MonitorSelfResidentSetSize > 10000";
  const isRecent = "DaemonStartTime > time() - 600 && DaemonLastReconfigTime >= DaemonStartTime";
  const constraint = `${isSound} && ${isRecent}`;
  const types = await pool.output(["status", "-any", "-constraint", constraint, "-af", "MyType"]);
  expect(new Set(types.split("\n"))).toEqual(
    new Set(["Collector", "DaemonMaster", "Machine", "Negotiator", "Scheduler", "StartD"]),
  );
});

test("a running job sees a drain in .update.ad, which is not its output", async () => {
  pool.write("pilot.sh", `#!/bin/sh\nuntil grep -qs '^Draining = true' .update.ad; do sleep 0.1; done\n`);
  const job = await pool.submit("executable = pilot.sh\nshould_transfer_files = YES\nlog = pilot.log\nqueue");
  await until(() => pool.events("pilot.log").includes("001"));
  await pool.output(["drain", await pool.queued(job, "RemoteHost")]);
  expect([await pool.finished(job, "ExitCode", "NumJobStarts"), pool.read(".update.ad")]).toEqual(["0 1", undefined]);
});
