import { execFile, spawn } from "node:child_process";
import { createHash, randomBytes } from "node:crypto";
import { once } from "node:events";
import { chmodSync, existsSync, readFileSync, writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { promisify } from "node:util";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { APPTAINER, buildImages, hasApptainer } from "../agent/containers/apptainer.ts";
import { lacks } from "../support/needs.ts";
import { isAlive, KUNTUR, startPool, until } from "../support/pool.ts";
import { inTerminal } from "../support/terminal.ts";

const COMMAND = `${process.execPath} ${KUNTUR}`;
const AS_ROOT = process.getuid() === 0;
const OWNER = AS_ROOT ? { uid: 1, gid: 1 } : {};
const STRANGER = { uid: 2, gid: 2 };
const PROMPT = /[$#] $/;
/** Sends back what it gets, and writes its port to a file. */
const ECHO_SERVER = `#!${process.execPath}
const server = require("net").createServer({ allowHalfOpen: true }, (socket) => socket.on("error", () => {}).pipe(socket));
server.listen(0, "127.0.0.1", () => require("fs").writeFileSync("port", String(server.address().port)));`;

describe.skipIf(lacks("an account that may submit"))("sessions", () => {
  let pool, job;
  const inJob = (words, options = {}) => pool.run(["ssh_to_job", ...words.map(String)], { ...OWNER, ...options });
  const start = (words) => {
    const child = spawn(process.execPath, [KUNTUR, ...words.map(String)], { ...OWNER, cwd: pool.work, env: pool.env });
    onTestFinished(() => void child.kill("SIGKILL"));
    const run = Object.assign(child, { out: "", err: "", closed: once(child, "close") });
    child.stdout.on("data", (bytes) => (run.out += bytes));
    child.stderr.on("data", (bytes) => (run.err += bytes));
    return run;
  };
  const sleeper = (lines = "") => pool.submit(`executable = /bin/sleep\narguments = 600\n${lines}\nqueue`, OWNER);
  const terminal = (line) => inTerminal(line, { ...OWNER, cwd: pool.work, env: pool.env });

  beforeAll(async () => {
    pool = await startPool({
      config: `ALLOW_READ = *\nALLOW_WRITE = *\nENABLE_SSH_TO_JOB = TARGET.Sealed =!= true\nSCHEDD_ENABLE_SSH_TO_JOB = Barred =!= true\nSSH_TO_JOB_SSHD = $(LOCAL_DIR)/own sshd`,
      knobs: { NUM_CPUS: 8, ...(hasApptainer && { KUNTUR_CONTAINER_RUNTIMES: "apptainer", SINGULARITY: APPTAINER }) },
    });
    const sshd = await pool.output(["config_val", "SSH_TO_JOB_SSHD"]);
    writeFileSync(sshd, '#!/bin/sh\necho "through the site\'s sshd" >&2\nexec /usr/sbin/sshd "$@"\n', { mode: 0o755 });
    pool.write("echo.cjs", ECHO_SERVER);
    job = await pool.submit(
      "executable = echo.cjs\nshould_transfer_files = YES\nenvironment = COLOR=red\nqueue",
      OWNER,
    );
    const { stdout } = await inJob(["-auto-retry", job, "until [ -s port ]; do sleep 0.02; done; cat port"]);
    pool.port = stdout;
  });
  afterAll(() => pool.stop());

  test("a command has the job's place, its own streams and its exit status", async () => {
    const place = (pid) =>
      `$(grep -E '^(Uid|Gid|Groups|NoNewPrivs)' /proc/${pid}/status; cat /proc/${pid}/cgroup; grep -v 'open files' /proc/${pid}/limits; readlink /proc/${pid}/cwd /proc/${pid}/ns/*)`;
    const line = `[ "${place("$$")}" = "${place("$_CONDOR_JOB_PIDS")}" ] && echo same $COLOR; echo oops >&2; exit 7`;
    expect(await inJob([job, line])).toEqual({ status: 7, stdout: "same red\n", stderr: "oops\n" });
    expect((await inJob([job, "kill -TERM $$"])).status).toBe(143);
  });

  test("a reader that leaves when it has all the output, as rsync does, leaves the exit status alone", async () => {
    const client = start(["ssh_to_job", job, "echo all; read go; exec >&-; echo closed >&2; read code; exit $code"]);
    await until(() => client.out);
    await once(client.stdout.destroy(), "close");
    client.stdin.on("error", () => {}).write("go\n");
    await until(() => client.err || client.exitCode !== null);
    client.stdin.end("7\n");
    expect(await client.closed).toEqual([7, null]);
  });

  test("any bytes pass both ways", async () => {
    const input = randomBytes(12 * 2 ** 20);
    const { stdout } = await inJob([job, "cat"], { input, encoding: "buffer" });
    const digest = (bytes) => createHash("sha1").update(bytes).digest("hex");
    expect(digest(stdout)).toBe(digest(input));
  });

  test.each([
    ["> /dev/full", "ENOSPC"],
    ["> cut", "EFBIG"],
  ])("output that cannot be written %s is an error", async (redirection, cause) => {
    const line = `trap '' XFSZ; ulimit -f 1; exec ${COMMAND} ssh_to_job ${job} head -c 3000 /dev/zero ${redirection} < /dev/null`;
    const run = promisify(execFile)("/bin/sh", ["-c", line], { ...OWNER, cwd: pool.work, env: pool.env });
    await expect(run).rejects.toMatchObject({ code: 1, stderr: expect.stringContaining(`output: ${cause}`) });
  });

  test("output that nobody reads holds its command up, and a dropped connection hangs up only that", async () => {
    const client = start(["ssh_to_job", job, "echo $$ > pid; exec yes"]);
    client.stdout.removeAllListeners("data").pause();
    const pid = await until(async () => (await inJob([job, "cat pid"])).stdout.trim());
    const written = () => Number(/^wchar: (\d+)/m.exec(readFileSync(`/proc/${pid}/io`, "utf8"))[1]);
    let before;
    await until(() => before === (before = written()) && before > 2 ** 16);
    expect((await inJob([job, "true"])).status).toBe(0);
    expect(written()).toBeLessThan(16 * 2 ** 20);
    client.kill("SIGKILL");
    await until(() => !isAlive(pid));
    expect(await pool.queued(job, "JobStatus", "NumJobStarts")).toBe("2 1");
  });

  test.skipIf(lacks("script"))("a shell has a real terminal, and gives the user's back as it was", async () => {
    const shell = terminal(
      `modes=$(stty -g); LC_ALL=de_DE.UTF-8 ${COMMAND} ssh_to_job ${job}; echo "status $?"; [ $modes = $(stty -g) ]`,
    );
    await shell.shows(/Welcome to slot1_1@.*!\nYour condor job is running with pid\(s\) \d+\.\n/);
    await shell.shows(PROMPT);
    shell.type("echo $(stty size) $LANG\r");
    await shell.shows(/30 100 \S+UTF-8\n/);
    shell.resize("40", "120");
    shell.type(`until [ "$(stty size)" = "40 120" ]; do sleep 0.02; done; sh -c 'echo $((6*7)); exec sleep 600'\r`);
    await shell.shows(/42\n/);
    shell.type("\x1a");
    await shell.shows(/Stopped[^]*[$#] $/);
    shell.type("kill -9 %1; wait; sh -c 'echo $((7*8)); exec sleep 600'\r");
    await shell.shows(/56\n/);
    shell.type("\x03");
    await shell.shows(PROMPT);
    shell.type("exit 3\r");
    await shell.shows(/Connection to .* closed\.\nstatus 3\n/);
    expect(await shell.exited).toBe(0);
  });

  test.skipIf(lacks("script"))("-t may come before the job, as it does before ssh's host", async () => {
    const command = terminal(`${COMMAND} ssh_to_job -t ${job} stty size`);
    expect([await command.exited, command.screen()]).toEqual([0, expect.stringContaining("30 100\n")]);
  });

  test("a session ends with its job, and then the job is said to be gone", async () => {
    const own = await sleeper();
    const client = start(["ssh_to_job", "-auto-retry", own, "echo $$; exec sleep 600"]);
    const pid = await until(() => client.out.trim());
    await pool.output(["rm", `${own}`], OWNER);
    expect(await client.closed).toEqual([255, null]);
    expect(client.err).toContain("was cut off");
    await until(() => !isAlive(pid));
    expect((await inJob([own])).stderr).toContain(`job ${own}.0 was removed`);
  });

  test.each([
    ["requirements = false", "is not running: it is idle", []],
    ["hold = true", "is not running: it is held", ["-auto-retry"]],
    ["+Sealed = true", "the ENABLE_SSH_TO_JOB of the job's machine", ["-auto-retry"]],
    ["+Barred = true", "SCHEDD_ENABLE_SSH_TO_JOB", ["-auto-retry"]],
  ])("a job with %s is refused with the cause", async (line, cause, options) => {
    const refused = await inJob([...options, await sleeper(line), "true"]);
    expect(refused).toMatchObject({ status: 1, stderr: expect.stringContaining(cause) });
  });

  test("a job of the local universe can be entered, and one that never was cannot", async () => {
    const local = await sleeper("universe = local");
    expect((await inJob(["-auto-retry", local, "echo $CONDOR_ID"])).stdout).toBe(`${local}.0\n`);
    expect((await pool.run(["forward", "999", "80"], OWNER)).stderr).toContain("there is no job 999.0");
  });

  test.skipIf(lacks("other accounts"))("only the owner and super users get in, and as the job's account", async () => {
    const denied = { status: 1, stderr: expect.stringContaining(`job ${job}.0 belongs to daemon`) };
    expect(await inJob([job, "true"], STRANGER)).toMatchObject(denied);
    expect(await pool.run(["forward", `${job}`, pool.port], STRANGER)).toMatchObject(denied);
    expect(await pool.output(["ssh_to_job", `${job}`, "id -u"])).toBe("1");
  });

  describe("a forwarded port", () => {
    const forward = async (port) => {
      const client = start(["forward", "--local", "0", job, port]);
      return { client, local: Number((await until(() => /127\.0\.0\.1:(\d+)/.exec(client.out)))[1]) };
    };
    const echo = async (port, bytes) => Buffer.concat(await connect(port, "127.0.0.1").end(bytes).toArray());

    test("carries connections side by side, and only its own account's", async () => {
      const { client, local } = await forward(pool.port);
      const talk = (size, ids) => {
        const script = `const sent = require("crypto").randomBytes(${size});
          require("net").connect(${local}, "127.0.0.1").end(sent).toArray().then((got) => sent.equals(Buffer.concat(got)), () => false).then(console.log)`;
        return promisify(execFile)(process.execPath, ["-e", script], ids).then(({ stdout }) => stdout.trim());
      };
      expect(await Promise.all([talk(5e6, OWNER), talk(10, OWNER)])).toEqual(["true", "true"]);
      if (!AS_ROOT) return;
      expect(await talk(10, STRANGER)).toBe("false");
      await until(() => client.err.includes("not your account's"));
    });

    test("leaves its number to a job on the same machine, which may not listen yet", async () => {
      // No port that the kernel hands out is this low.
      const client = start(["forward", "--json", job, 1025]);
      const { address } = JSON.parse(await until(() => client.out));
      expect(address).toMatch(/^127\.0\.0\.1:(?!1025$)\d+$/);
    });

    test.skipIf(lacks("other accounts"))("does not lead to another account's server", async () => {
      let visits = 0;
      const server = createServer((socket) => void socket.end(`${++visits}`)).listen(0, "127.0.0.1");
      onTestFinished(() => void server.close());
      await once(server, "listening");
      const client = start(["forward", "--share", "--json", job, server.address().port]);
      const { address } = JSON.parse(await until(() => client.out));
      await echo(Number(address.split(":")[1]), "secret").catch(() => {});
      await until(() => client.err.includes("another account listens on port"));
      expect(visits).toBe(0);
    });
  });

  test.skipIf(lacks("sshd", existsSync("/usr/sbin/sshd")) || lacks("rsync"))("scp and rsync copy files", async () => {
    pool.write("there.txt", "precious\n");
    expect(await inJob(["-ssh", "scp", job, "there.txt", "remote:"])).toMatchObject({ status: 0 });
    const words = ["-e", `${COMMAND} ssh_to_job`, `${job}.0:there.txt`, "back.txt"];
    await promisify(execFile)("rsync", words, { ...OWNER, cwd: pool.work, env: pool.env });
    expect(await inJob(["-ssh", "rsync -t", job, "remote:there.txt", "again.txt"])).toMatchObject({ status: 0 });
    expect([pool.read("back.txt"), pool.read("again.txt")]).toEqual(["precious\n", "precious\n"]);
  });

  test.skipIf(lacks("sshd", existsSync("/usr/sbin/sshd")))(
    "the site's SSH_TO_JOB knobs choose the programs",
    async () => {
      const options = "-oUser=%u -oIdentityFile=%i -oUserKnownHostsFile=%k -oProxyCommand=%x";
      const env = {
        _CONDOR_SSH_TO_JOB_FETCH_CMD: `"sftp ${options} -b - %h"`,
        _CONDOR_SSH_TO_JOB_SSH_KEYGEN: "/bin/sh",
        _CONDOR_SSH_TO_JOB_SSH_KEYGEN_ARGS: `"-c ': > 100%%; ssh-keygen -q -t ecdsa -N """" -f $0' %f"`,
      };
      const { status, stderr } = await inJob(["-ssh", "fetch", job], { env, input: "get port fetched\n" });
      expect([status, stderr]).toEqual([0, expect.stringContaining("through the site's sshd")]);
      expect([pool.read("fetched"), pool.read("100%")]).toEqual([pool.port, ""]);
      const mistyped = await inJob(["-ssh", "fetch", job], { env: { _CONDOR_SSH_TO_JOB_FETCH_CMD: "sftp %q" } });
      expect(mistyped).toMatchObject({ status: 1, stderr: expect.stringContaining("FETCH_CMD has an unknown %q") });
    },
  );

  describe("an interactive job", () => {
    test("brings its files, runs once as a shell, and returns what was made", async () => {
      pool.write("build.sh", "#!/bin/sh\ncat source > built\n");
      chmodSync(pool.path("build.sh"), 0o644);
      pool.write("source", "code\n");
      pool.write("build.err", "why it failed\n");
      const lines = "executable = build.sh\narguments = x\ntransfer_input_files = source\nshould_transfer_files = YES";
      pool.write(
        "build.sub",
        `${lines}\nerror = build.err\nmax_retries = 3\nwhen_to_transfer_output = ON_SUCCESS\nqueue 5\n`,
      );
      const input = "ls built || echo $((6*7)); ./build.sh; exit 4";
      const { status, stdout, stderr } = await pool.run(["submit", "-i", "build.sub"], { ...OWNER, input });
      const [, cluster] = /^1 job\(s\) submitted to cluster (\d+)\.\nWelcome to [^]*^42$/m.exec(stdout);
      expect([status, stderr]).toEqual([4, expect.not.stringContaining("WARNING")]);
      expect(await pool.finished(cluster, "InteractiveJob", "ExitCode")).toBe("true 4");
      expect([pool.read("built"), pool.read("build.err")]).toEqual(["code\n", "why it failed\n"]);
    });

    test("lasts until its last session ends", async () => {
      const own = await sleeper("+InteractiveJob = true");
      const enter = async () => {
        const client = start(["ssh_to_job", "-auto-retry", own, "echo in; read code; exit $code"]);
        await until(() => client.out);
        return client;
      };
      const [first, second] = [await enter(), await enter()];
      first.stdin.end("1\n");
      await first.closed;
      second.stdin.end("2\n");
      expect(await second.closed).toEqual([2, null]);
      // The first one's process may outlast its command by a moment.
      expect(await pool.finished(own, "ExitCode")).toMatch(/^[12]$/);
    });

    test.each([
      ["vacate_job", "was evicted. It has been removed", (id) => pool.finished(id, "JobStatus"), "3"],
      ["hold", "is held: via condor_hold", (id) => pool.queued(id, "JobStatus"), "5"],
    ])("says what %s has done to it, and does not run again", async (action, told, statusOf, status) => {
      const client = start(["submit", "-terse", "-i"]);
      await until(() => client.out.includes("Welcome"));
      const id = Number.parseInt(client.out, 10);
      await pool.output([action, `${id}`], OWNER);
      expect(await client.closed).toEqual([255, null]);
      expect(client.err).toContain(told);
      expect(await statusOf(id)).toBe(status);
    });

    test("is removed if the wait for it is interrupted", async () => {
      const client = start(["submit", "-terse", "-i", "requirements=false"]);
      await until(() => client.err.includes("Waiting for job to start"));
      client.kill("SIGINT");
      expect(await client.closed).toEqual([130, null]);
      expect(await pool.finished(Number.parseInt(client.out, 10), "JobStatus")).toBe("3");
    });

    test.skipIf(lacks("apptainer and a static busybox", hasApptainer) || lacks("script"))(
      "has its shell in its container",
      async () => {
        const { sif } = buildImages(pool.home);
        const shell = terminal(`${COMMAND} submit -i container_image=${sif} should_transfer_files=YES`);
        await shell.shows(/Welcome[^]*[$#>] $/);
        shell.type("cat /etc/image > seen; echo $(stty size) $FROM_IMAGE\r");
        await shell.shows(/30 100 yes\n/);
        shell.type("exit\r");
        expect(await shell.exited).toBe(0);
        expect(await until(() => pool.read("seen"))).toBe("busybox\n");
      },
    );
  });
});
