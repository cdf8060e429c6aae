import { spawnSync } from "node:child_process";
import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { parseAllDocuments } from "yaml";
import { configFromText } from "../../src/languages/config/index.ts";
import { loadConfig } from "../../src/os/config.ts";
import { lacks } from "../support/needs.ts";
import { KUNTUR } from "../support/pool.ts";

const ROOT = join(import.meta.dirname, "../..");
const read = (path) => readFileSync(join(ROOT, "deploy", path), "utf8");
const scratch = mkdtempSync(join(tmpdir(), "kuntur-deploy-"));
afterAll(() => rmSync(scratch, { recursive: true }));

const stopSecondsOf = (config) => config.integer("SHUTDOWN_GRACEFUL_TIMEOUT") + config.integer("SHUTDOWN_FAST_TIMEOUT");

test.skipIf(lacks("systemd-analyze")).each(readdirSync(join(ROOT, "deploy/systemd")))(
  "systemd finds no fault in %s",
  (unit) => {
    writeFileSync(join(scratch, unit), read(`systemd/${unit}`).replace("ExecStart=kuntur", `ExecStart=${KUNTUR}`));
    const { status, stderr } = spawnSync("systemd-analyze", ["verify", join(scratch, unit)], { encoding: "utf8" });
    expect([status, ...stderr.split("\n").filter((line) => line.includes("kuntur"))]).toEqual([0]);
  },
);

test("systemd waits for longer than the supervisor can take to stop", () => {
  const minutes = Number(/^TimeoutStopSec=(\d+)min$/m.exec(read("systemd/kuntur.service"))?.[1]);
  expect(60 * minutes).toBeGreaterThan(stopSecondsOf(configFromText("")));
});

test.each(["manager", "agent"])("the %s's pods have a sound configuration", (role) => {
  const workload = parseAllDocuments(read(`kubernetes/${role}s.yaml`)).find((document) =>
    document.hasIn(["spec", "template"]),
  );
  const pod = workload?.toJS().spec.template.spec;
  const file = join(scratch, role);
  const parts = ["container/condor_config", `kubernetes/${role}.conf`, "kubernetes/pool.conf"].map(read);
  writeFileSync(file, `${parts.join("")}LOCAL_CONFIG_DIR =\n`);
  const env = { ...Object.fromEntries(pod.containers[0].env.map(({ name }) => [name, "4096"])), CONDOR_CONFIG: file };
  for (const [, variable] of parts.join("").matchAll(/\$ENV\((\w+)\)/g)) expect(env).toHaveProperty(variable);
  const { status, stdout } = spawnSync(process.execPath, [KUNTUR, "config", "check"], { env, encoding: "utf8" });
  expect({ status, stdout }).toMatchObject({ status: 0, stdout: expect.not.stringMatching(/warning:/i) });
  const jobsNeedSeconds = role === "agent" ? stopSecondsOf(loadConfig({ env })) : 0;
  expect(pod.terminationGracePeriodSeconds ?? 30).toBeGreaterThan(jobsNeedSeconds);
});

test("the manifests name this release's image", () => {
  const { version } = JSON.parse(read("../package.json"));
  expect(read("kubernetes/kustomization.yaml")).toContain(`newTag: ${version}\n`);
});
