import { chmodSync, chownSync, linkSync, mkdirSync, readdirSync, readFileSync, statSync, symlinkSync } from "node:fs";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { lacks } from "../support/needs.ts";
import { isAlive, startPool, until } from "../support/pool.ts";

const NOBODY = { uid: 65534, gid: 65534 };
const DAEMON = { uid: 1, gid: 1 };
const BIN = { uid: 2, gid: 2 };
const EACCES = 13;
const HELD = "executable = /bin/true\nhold = true\nqueue";

describe.skipIf(lacks("other accounts"))("a pool that root has started", () => {
  let pool;
  beforeAll(async () => {
    pool = await startPool({ config: "ALLOW_READ = *\nALLOW_WRITE = *\nDENY_WRITE = bin@*" });
  });
  afterAll(() => pool.stop());

  test("runs a job as its owner, whose files its output and log become", async () => {
    const cluster = await pool.submit(
      "executable = /usr/bin/id\narguments = -u\noutput = id\nlog = id.log\nshould_transfer_files = YES\nqueue",
      DAEMON,
    );
    expect(await pool.finished(cluster, "Owner", "ExitCode")).toBe("daemon 0");
    expect([pool.read("id"), statSync(pool.path("id")).uid, statSync(pool.path("id.log")).uid]).toEqual(["1\n", 1, 1]);
  });

  test("lets nobody but the owner and a super user change a job", async () => {
    const job = `${await pool.submit(HELD, DAEMON)}.0`;
    for (const words of [
      ["rm", job],
      ["release", job],
      ["qedit", job, "A", "1"],
    ])
      expect((await pool.run(words, NOBODY)).status).toBe(1);
    expect(await pool.queued(job, "JobStatus", "A")).toBe("5 undefined");
    expect(await pool.output(["rm", job])).toContain("marked for removal");
  });

  /** Submits one job for each case, and gives each one's hold code and subcode. */
  async function holdsOf(common, cases) {
    const cluster = await pool.submit(cases.map((lines) => `${common}\n${lines}\nqueue`).join("\n"), DAEMON);
    const isSettled = async () => !/[12]/.test(await pool.queued(cluster, "JobStatus"));
    await until(isSettled, "the jobs to be held");
    return (await pool.queued(cluster, "HoldReasonCode", "HoldReasonSubCode")).split("\n");
  }

  /** A file that only root and its group may use, under its own name and behind both kinds of link. */
  function plantSecret(name) {
    pool.write(`${name}.d/secret`, "#!/bin/sh\necho secret\n");
    chmodSync(pool.path(`${name}.d/secret`), 0o770);
    symlinkSync("secret", pool.path(`${name}.d/soft`));
    linkSync(pool.path(`${name}.d/secret`), pool.path(`${name}.d/hard`));
    return ["secret", "soft", "hard"].map((file) => pool.path(`${name}.d/${file}`));
  }

  // `+` lines get past the checks of condor_submit, as a file that is swapped after the submit would.
  const BLANK = 'executable = /bin/true\n+Cmd = "/bin/true"\n+In = ""\n+Out = ""\n+TransferInput = ""';
  const STREAMS = "+TransferIn = true\n+TransferOut = true\n+StreamOut = false";

  test.each([
    ["YES", { Cmd: 13, In: 13, TransferInput: 13, Out: 12 }],
    ["NO", { Cmd: 6, In: 8, Out: 7 }],
  ])("with should_transfer_files = %s, opens a job's files with its owner's rights", async (mode, codes) => {
    const paths = plantSecret(mode);
    const cases = Object.entries(codes).flatMap(([name, code]) => paths.map((path) => [`+${name} = "${path}"`, code]));
    const common = `${BLANK}\n${STREAMS}\nshould_transfer_files = ${mode}`;
    const holds = await holdsOf(
      common,
      cases.map(([line]) => line),
    );
    expect(holds).toEqual(cases.map(([, code]) => `${code} ${EACCES}`));
    expect(pool.read(`${mode}.d/secret`)).toContain("echo secret");
  });

  test("writes remapped and streamed output, and logs, with the owner's rights", async () => {
    const paths = plantSecret("written");
    const unblocked = "+Blocked = false\nrequirements = !MY.Blocked";
    const common = `${BLANK}\n${STREAMS}\n+UserLog = ""\n+TransferOutputRemaps = ""\n${unblocked}\nshould_transfer_files = YES`;
    const cases = paths.flatMap((path) => [
      `+TransferOutput = ".job.ad"\n+TransferOutputRemaps = ".job.ad = ${path}"`,
      `+Out = "${path}"\n+StreamOut = true`,
      `+UserLog = "${path}"\n+Blocked = true`,
    ]);
    expect(await holdsOf(common, cases)).toEqual(paths.flatMap(() => [12, 12, 22].map((code) => `${code} ${EACCES}`)));
    expect(pool.read("written.d/secret")).toBe("#!/bin/sh\necho secret\n");
  });

  test("reads and clears a sandbox with the rights of its job", async () => {
    const [secret] = plantSecret("sandbox");
    pool.write("link.sh", `#!/bin/sh\nln -s ${secret} loot\nln -s ${pool.path("sandbox.d")} folder\n`);
    const common = "executable = link.sh\nshould_transfer_files = YES";
    expect(await holdsOf(common, ["transfer_output_files = loot"])).toEqual([`12 ${EACCES}`]);
    // A held job's sandbox is kept.
    await pool.run(["rm", "-all"], DAEMON);
    const execute = `${pool.home}/state/execute`;
    // Half a minute after it first kept something, the agent leaves a note there.
    const keepsNothing = (name) =>
      name === ".kuntur-kept" && readdirSync(`${execute}/${name}`).every((entry) => entry === "synced");
    await until(() => readdirSync(execute).every(keepsNothing), "the sandbox to go");
    expect([pool.read("loot"), readdirSync(pool.path("sandbox.d")).length]).toEqual([undefined, 3]);
  });

  test("keeps a sandbox from other users' jobs", async () => {
    mkdirSync(pool.path("gate"));
    chownSync(pool.path("gate"), DAEMON.uid, DAEMON.gid);
    pool.write("wait.sh", `#!/bin/sh\npwd >${pool.path("gate/at")}\nexec sleep 600\n`);
    const waiter = await pool.submit("executable = wait.sh\nshould_transfer_files = YES\nqueue", DAEMON);
    const sandbox = await until(() => pool.read("gate/at")?.trim());
    const pry = `executable = /bin/cat\narguments = ${sandbox}/.job.ad\nerror = pry.err\nqueue`;
    expect(await pool.finished(await pool.submit(pry, NOBODY), "ExitCode")).toBe("1");
    expect(pool.read("pry.err")).toContain("Permission denied");
    await pool.output(["rm", String(waiter)], DAEMON);
  });

  test("gives a job no other identity, whatever its ad or an edit says", async () => {
    const claims = ['Owner = "bin"', 'OWNER = "bin"', 'user = "bin@pool.test"', 'OsUser = "bin"', 'Owner = "$$(Name)"'];
    const jobs = claims.map((claim) => `+${claim}\nqueue`).join("\n");
    const cluster = await pool.submit(
      `executable = /usr/bin/id\noutput = who.$(Process)\nhold = true\n${jobs}`,
      DAEMON,
    );
    for (const name of ["Owner", "owner", "USER", "OsUser", "ProcId", "GlobalJobId"]) {
      for (const caller of [DAEMON, {}]) {
        expect((await pool.run(["qedit", String(cluster), name, '"bin"'], caller)).stderr).toContain("is not allowed");
      }
    }
    const vouched = claims.map(() => "daemon daemon@pool.test undefined").join("\n");
    expect(await pool.queued(cluster, "Owner", "User", "OsUser")).toBe(vouched);
    await pool.output(["release", String(cluster)], DAEMON);
    await until(async () => (await pool.queued(cluster, "ProcId")) === "", "the jobs to end");
    for (const proc of claims.keys())
      expect(pool.read(`who.${proc}`)).toMatch(/^uid=1\(daemon\) gid=1\S+ groups=1\S+\n$/);
  });

  test("leaves no helper behind when the access point is killed", async () => {
    await pool.submit(`log = helper.log\n${HELD}`, DAEMON);
    const access = pool.pidOf("access");
    const helpers = readFileSync(`/proc/${access}/task/${access}/children`, "utf8").trim().split(" ").map(Number);
    expect(helpers.some(isAlive)).toBe(true);
    // A helper that is behind with its work would not notice the end of its channel.
    for (const pid of [access, ...helpers]) process.kill(pid, "SIGSTOP");
    process.kill(access, "SIGKILL");
    await until(() => !helpers.some(isAlive), "the helpers to go");
  });

  test("takes no job from root, or from a user who is denied", async () => {
    expect((await pool.run(["submit"], { input: HELD })).stderr).toContain("(root) is not allowed");
    expect((await pool.run(["submit"], { input: HELD, ...BIN })).stderr).toContain("DENY_WRITE lists it");
    expect((await pool.run(["q"], BIN)).status).toBe(0);
  });
});

test.skipIf(lacks("other accounts"))("a personal pool answers nobody but its owner", async () => {
  const pool = await startPool();
  const env = { _CONDOR_COLLECTOR_HOST: await pool.output(["config_val", "COLLECTOR_HOST"]) };
  const results = [await pool.run(["q"], { ...NOBODY, env }), await pool.run(["status"], { ...NOBODY, env })];
  await pool.stop();
  for (const { stderr } of results) expect(stderr).toContain("permission denied: nobody@");
});
