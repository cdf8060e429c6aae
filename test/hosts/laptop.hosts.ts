import { execFileSync } from "node:child_process";
import { readdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { eventually, Host, idOf, readOrEmpty } from "../support/hosts.ts";
import { COMMON_KNOBS } from "./site.ts";

test("a job is spooled from a laptop, runs on a third host, and is its owner's alone", async () => {
  const [head, node, laptop] = ["head", "node", "laptop"].map((name) => new Host(name));
  const knobs = { ...COMMON_KNOBS, COLLECTOR_HOST: `${head.address}:9618`, KUNTUR_SPOOL_MIN_FREE_MB: 0 };
  head.configure({ ...knobs, DAEMON_LIST: "MASTER COLLECTOR NEGOTIATOR SCHEDD" });
  node.configure({ ...knobs, DAEMON_LIST: "MASTER STARTD" });
  laptop.configure({ ...knobs, DAEMON_LIST: "MASTER" });
  await head.startMaster();
  const invited = async () => /kuntur (join \S+ \S+)/.exec((await head.run(["invite"])).stdout);
  await node.output([...(await eventually(invited, "an invitation"))[1].split(" "), "--no-start"]);
  await node.startMaster();

  // On the laptop both are one account, whose folder neither can enter. Only their tokens say who they are.
  const { home } = laptop.house("carol");
  const as = async (user) => {
    const token = await head.output(["token", "create", "--user", user]);
    return (words, input = "") => {
      Object.assign(laptop.env, { KUNTUR_TOKEN: token });
      return laptop.run(words, { user: "carol", cwd: home, input });
    };
  };
  const [alice, bob] = [await as("alice"), await as("bob")];
  const there = ["-name", head.name];
  writeFileSync(join(home, "data"), "secret\n");
  const description = "shell = id -un; cp data made\ntransfer_input_files = data\noutput = out\nlog = log\nqueue";
  const submit = async () => /^\d+/.exec((await alice(["submit", "-remote", head.name, "-terse"], description)).stdout);
  const [cluster] = await eventually(submit, "the submission");
  rmSync(join(home, "data"));
  await eventually(async () => (await alice(["q", ...there, cluster, "-af", "JobStatus"])).stdout === "4\n", "its end");

  const top = join(head.folder, "spool/jobs/alice");
  expect(() => execFileSync("ls", [top], { uid: idOf("bob"), gid: idOf("bob", "-g"), stdio: "pipe" })).toThrow(
    /denied/,
  );
  expect(await bob(["transfer_data", ...there, cluster])).toMatchObject({
    status: 1,
    stderr: expect.stringContaining("belongs to alice"),
  });
  expect((await alice(["logs", ...there, cluster])).stdout).toBe("alice\n");
  expect(readdirSync(home)).toEqual([]);
  expect(await alice(["transfer_data", ...there, cluster])).toMatchObject({ status: 0, stderr: "" });
  expect(["out", "made"].map((name) => readOrEmpty(join(home, name)))).toEqual(["alice\n", "secret\n"]);
  expect(readOrEmpty(join(home, "log"))).toMatch(/^001 .*\n(.*\n)*005 /m);
  await alice(["rm", ...there, cluster]);
  await eventually(() => readdirSync(top).length === 0, "the spool to be cleared");
});
