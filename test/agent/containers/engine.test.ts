import { existsSync } from "node:fs";
import { afterAll, afterEach, describe, expect, test } from "vitest";
import type { Engine } from "../../../src/agent/linux/containers/runtime.ts";
import { Runtimes } from "../../../src/agent/linux/containers/runtimes.ts";
import { configFromText } from "../../../src/languages/config/index.ts";
import { AT_ONCE, AWAIT_GATE, Machine, OWNER, until } from "../run/machine.ts";
import { exited, held, testLifetime } from "./lifetime.ts";
import { StandInEngine } from "./stand-in.ts";

const DOCKER_JOB = { WantDocker: true, DockerImage: "local/plain" };
const standIn = new StandInEngine();
afterEach(() => {
  standIn.fault = () => false;
});
afterAll(() => standIn.close());

function newMachine(knobs = "", changes: Partial<Engine> = {}): Machine {
  const engine = { kind: "docker", program: standIn.program, version: "", host: standIn.host, label: "a=b" } as const;
  return new Machine(knobs, { working: [{ ...engine, makesCgroups: true, ...changes }] });
}

describe("under a stand-in for Docker", () => {
  testLifetime(newMachine, () => DOCKER_JOB);

  test("the engine is told the account, the limits, the GPUs and the site's wishes, and nothing of the job's", async () => {
    const machine = newMachine(`DOCKER_VOLUMES = DATA, SOME, OTHER\nDOCKER_MOUNT_VOLUMES = DATA
      DOCKER_VOLUME_DIR_DATA = /data\nDOCKER_VOLUME_DIR_OTHER = /other\nDOCKER_VOLUME_DIR_SOME = /a:/b:ro
      DOCKER_VOLUME_DIR_SOME_MOUNT_IF = TARGET.WantSome\nDOCKER_EXTRA_ARGUMENTS = --ulimit nofile=99
      DOCKER_SHM_SIZE = Memory * 1024`);
    const job = { ...DOCKER_JOB, WantSome: true, DockerNetworkType: "none", Args: "secret", Environment: "A=secret" };
    const slot = { Memory: 200, GPUs: 2, AssignedGPUs: "CUDA2,CUDA3" };
    await machine.ending(machine.script("echo $CUDA_VISIBLE_DEVICES", job, { machine: slot }));
    const expected = [
      `--user=${OWNER.uid}:${OWNER.gid}`,
      "--memory=204800k",
      "--memory-swap=204800k",
      "--cpu-shares=200",
      '--gpus="device=2,3"',
      "--cap-drop=all",
      "--network=none",
      "--shm-size=204800",
      "nofile=99",
      "sha256:abc",
      "--volume=/data:/data",
      "--volume=/a:/b:ro",
      "--rm",
      "--pull=never",
    ];
    expect(standIn.last("run")).toEqual(expect.arrayContaining(expected));
    expect(standIn.last("run")?.join(" ")).not.toMatch(/secret|\/other/);
    expect(machine.read("out")).toBe("0,1\n");
  });

  test.each([
    [{ Cmd: "" }, "entry default"],
    [{ Cmd: "", Args: "mine" }, "entry mine"],
    [{ Cmd: "echo", Args: "mine" }, "entry echo mine"],
    [{ Cmd: "echo", Args: "mine", DockerOverrideEntrypoint: true }, "mine"],
  ])("an image that is pulled once, and has an entry point, runs %j as Docker would", async (job, output) => {
    const machine = newMachine();
    standIn.pullable.set("local/entry", { Entrypoint: ["echo", "entry"], Cmd: ["default"] });
    const run = machine.start({ ContainerImage: "docker://local/entry", TransferExecutable: false, ...job });
    expect(await machine.ending(run)).toEqual(exited(0));
    expect(machine.read("out")).toBe(`${output}\n`);
    expect(standIn.calls.filter((call) => call.join(" ") === "pull --quiet local/entry")).toHaveLength(1);
  });

  test.each([
    [{ DockerImage: "local/absent" }, held(35, /pull access denied for local\/absent/)],
    [{ DockerImage: "--privileged" }, held(35, /no image's name/)],
    [{ DockerNetworkType: "container:other" }, held(35, /no network/)],
    [{ Cmd: "", TransferExecutable: false }, held(35, /no entry point/)],
    [{ ContainerTargetDir: "srv" }, held(6, /container_target_dir/)],
    [{ WantDocker: false, DockerImage: "", ContainerImage: "a.sif" }, { kind: "refused" }],
  ])("%j does not start", async (job, ending) => {
    const machine = newMachine();
    expect(await machine.ending(machine.script("", { ...DOCKER_JOB, ...job }))).toMatchObject(ending);
  });

  test("a container that cannot start holds the job, and an engine that is down does not", async () => {
    const machine = newMachine();
    standIn.fault = ([verb]) => verb === "run" && "layer is\ncorrupt";
    expect(await machine.ending(machine.script("", DOCKER_JOB))).toMatchObject(held(35, /: layer is corrupt$/));
    standIn.fault = () => "Cannot connect to the daemon";
    const ending = await machine.ending(machine.script("", DOCKER_JOB));
    expect(ending).toEqual({ kind: "refused", reason: expect.stringContaining("Cannot connect") });
  });

  test("a stop ends a pull", async () => {
    const machine = newMachine();
    const run = machine.script("", { ...DOCKER_JOB, DockerImage: "slow" });
    await until(() => standIn.last("pull")?.includes("slow"));
    machine.runner.stop(run, AT_ONCE);
    expect(await machine.ending(run)).toEqual({ kind: "stopped", reason: "removed" });
  });

  test("a killed job's container is removed before its end is reported", async () => {
    const machine = newMachine();
    const run = machine.script(AWAIT_GATE, DOCKER_JOB);
    await machine.pid();
    const [name] = standIn.containers.keys();
    machine.runner.stop(run, AT_ONCE);
    await machine.ending(run);
    expect(standIn.last("rm")).toEqual(["rm", "--force", "--volumes", name]);
  });

  test("Podman gets its own options, and takes no name for a file", async () => {
    const machine = newMachine("", { kind: "podman", makesCgroups: false });
    standIn.pullable.set("oci:/image", {});
    const slot = { Memory: 200, GPUs: 1, AssignedGPUs: "GPU-12" };
    const run = machine.script("", { DockerImage: "oci:/image" }, { machine: slot });
    expect(await machine.ending(run)).toEqual(exited(0));
    expect(standIn.last("pull")?.at(-1)).toBe("docker://oci:/image");
    expect(standIn.last("run")).toEqual(
      expect.arrayContaining(["--cgroups=disabled", "--device=nvidia.com/gpu=GPU-12"]),
    );
  });
});

describe("the test of a machine's runtimes", () => {
  async function publishedWith(docker: string) {
    const published = [];
    const knobs = `EXECUTE = ${standIn.folder}/execute\nKUNTUR_CONTAINER_RUNTIMES = docker\nDOCKER = ${docker}`;
    await new Runtimes({ info() {}, warn() {}, error() {} }).test(configFromText(knobs), (ad) => published.push(ad));
    return published.at(-1);
  }

  test("does nothing where there is none", async () => {
    expect(await publishedWith(`${standIn.folder}/absent`)).toBeUndefined();
    expect(existsSync(`${standIn.folder}/execute`)).toBe(false);
  });

  test("says why one does not work", async () => {
    standIn.fault = ([verb]) => verb === "run" && "no cgroups here";
    const DockerOfflineReason = `${standIn.program}: no cgroups here`;
    expect(await publishedWith(standIn.program)).toEqual({
      HasContainer: false,
      HasDockerURL: false,
      DockerOfflineReason,
    });
  });

  test("is not passed by a program that only says yes", async () => {
    expect(await publishedWith("/bin/true")).toMatchObject({ HasContainer: false });
  });
});
