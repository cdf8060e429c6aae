import { execFile, execFileSync, spawn } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { expect, onTestFinished, test } from "vitest";
import { eventually, Host } from "../support/hosts.ts";
import { inTerminal } from "../support/terminal.ts";
import { COMMON_KNOBS } from "./site.ts";

const KUNTUR = [process.execPath, join(process.env.KUNTUR_HOSTS, "kuntur/bin/kuntur")];
const SERVER = `#!${process.execPath}
require("http").createServer((_, reply) => reply.end(require("os").userInfo().username)).listen(8888, "127.0.0.1");`;

test("two users get shells and ports on another host, and neither reaches the other's", async () => {
  const [head, node] = [new Host("head"), new Host("node")];
  const knobs = { ...COMMON_KNOBS, COLLECTOR_HOST: head.address };
  head.configure({ ...knobs, DAEMON_LIST: "MASTER COLLECTOR NEGOTIATOR SCHEDD" });
  // Both jobs listen on one port, each in a network namespace of its own.
  node.configure({ ...knobs, DAEMON_LIST: "MASTER STARTD", NO_JOB_NETWORKING: true, USE_PID_NAMESPACES: true });
  await head.startMaster();
  const invitation = await eventually(
    async () => /kuntur (join \S+ \S+)/.exec((await head.run(["invite"])).stdout),
    "it",
  );
  await node.output([...invitation[1].split(" "), "--no-start"]);
  await node.startMaster();
  const as = (user) => [...head.prefix, "setpriv", `--reuid=${user}`, `--regid=${user}`, "--init-groups"];
  const fetchAs = (user, address) => {
    const script = `fetch("http://${address}").then((reply) => reply.text(), () => "refused").then(console.log)`;
    const [program, ...words] = [...as(user), process.execPath, "-e", script];
    return promisify(execFile)(program, words, { cwd: "/" }).then(({ stdout }) => stdout.trim());
  };

  for (const [user, other] of [
    ["alice", "bob"],
    ["bob", "alice"],
  ]) {
    const { home } = head.house(user);
    const place = { cwd: home, env: head.env };
    writeFileSync(join(home, "serve.cjs"), SERVER);
    const job = await head.submit("executable = serve.cjs\n+WantJobNetworking = false\nqueue", { user, home });

    const shell = inTerminal(`${KUNTUR.join(" ")} ssh_to_job -auto-retry ${job}`, place, as(user));
    await shell.shows(/Welcome to slot\w+@node\.site\.test![^]*\$ $/);
    shell.type(`echo "$(id -un) $(stty size) $(grep -c serve /proc/$_CONDOR_JOB_PIDS/cmdline)"; exit\r`);
    await shell.shows(new RegExp(`${user} 30 100 1\n`));
    expect(await shell.exited).toBe(0);

    const [program, ...words] = [...as(user), ...KUNTUR, "forward", "--json", `${job}`, "8888"];
    const forward = spawn(program, words, place);
    onTestFinished(() => void forward.kill());
    const { address } = JSON.parse(await new Promise((resolve) => forward.stdout.once("data", resolve)));
    await eventually(async () => (await fetchAs(user, address)) === user, "the job's page");

    expect(await fetchAs(other, address)).toBe("refused");
    for (const attempt of [
      ["ssh_to_job", job, "true"],
      ["forward", job, 8888],
    ])
      expect((await head.run(attempt, { user: other })).stderr).toContain(`job ${job}.0 belongs to ${user}`);

    // With a token, the user's own link crosses the network too.
    const { token } = JSON.parse(await head.output(["token", "create", "--user", user, "--json"]));
    const env = { ...node.env, KUNTUR_TOKEN: token };
    const [enter, ...rest] = [...node.prefix, ...KUNTUR, "ssh_to_job", "-name", head.name, `${job}`, "id -un; wc -c"];
    const input = Buffer.alloc(2 ** 23);
    expect(execFileSync(enter, rest, { env, input, encoding: "utf8" })).toBe(`${user}\n${input.length}\n`);
  }
});
