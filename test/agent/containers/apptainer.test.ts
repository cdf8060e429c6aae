import { execFileSync, execSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { copyFileSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { Runtimes } from "../../../src/agent/linux/containers/runtimes.ts";
import { configFromText } from "../../../src/languages/config/index.ts";
import { lacks } from "../../support/needs.ts";
import { AccessPoint } from "../run/access-point.ts";
import { IS_ROOT, Machine } from "../run/machine.ts";
import { APPTAINER, buildImages, hasApptainer } from "./apptainer.ts";
import { exited, held, testLifetime } from "./lifetime.ts";

describe.skipIf(lacks("apptainer and a static busybox", hasApptainer))("a job under Apptainer", () => {
  const runtimes = new Runtimes({ info() {}, warn() {}, error() {} });
  const published = [];
  let folder;
  let images;
  const newMachine = (knobs = "") => new Machine(knobs, runtimes);
  const inImage = () => ({ ContainerImage: images.unpacked });

  beforeAll(async () => {
    folder = mkdtempSync(join(tmpdir(), "kuntur-images-"));
    images = buildImages(folder);
    const knobs = `EXECUTE = ${folder}\nSINGULARITY = ${APPTAINER}\nKUNTUR_CONTAINER_RUNTIMES = apptainer`;
    await runtimes.test(configFromText(knobs), (attributes) => published.push(attributes));
  });
  afterAll(() => rmSync(folder, { recursive: true, force: true }));

  test("the machine advertises what it has proved", () => {
    const has = { HasContainer: true, HasSingularity: true, HasSIF: true, HasSandboxImage: true, HasDockerURL: true };
    expect(published).toMatchObject([{ ContainerRuntimesPending: true }, has]);
    expect(published[1].SingularityVersion).toMatch(/^apptainer version \d/);
    expect(published[1]).not.toHaveProperty("HasDocker");
  });

  testLifetime(newMachine, inImage);

  test("a transferred .sif runs in the target folder, and only the job's own files return", async () => {
    const machine = newMachine();
    const accessPoint = new AccessPoint(machine);
    mkdirSync(join(machine.home, "images"));
    copyFileSync(images.sif, join(machine.home, "images/-b.sif"));
    const Cmd = machine.write(
      "job.sh",
      "#!/bin/sh\necho $PWD $_CONDOR_SCRATCH_DIR $(cat /etc/image) >/tmp/t\ncat /tmp/t >made",
    );
    const job = { Cmd, ShouldTransferFiles: "YES", ContainerImage: "-b.sif", TransferInput: "images/-b.sif" };
    const run = machine.start({ ...job, ContainerTargetDir: "/srv" });
    expect(await machine.ending(run)).toEqual(exited(0));
    await accessPoint.publish(run);
    expect(machine.read("made")).toBe("/srv /srv busybox\n");
    expect(readdirSync(machine.home).sort()).toEqual(["err", "images", "job.sh", "made", "out"]);
  });

  test("remote_initialdir is a folder of the container's", async () => {
    const machine = newMachine();
    const start = (RemoteIwd) =>
      machine.ending(
        machine.script("pwd; echo $_CONDOR_JOB_IWD", { ...inImage(), ContainerTargetDir: "/srv", RemoteIwd }),
      );
    expect(await start("../etc")).toEqual(exited(0));
    expect(machine.read("out")).toBe("/etc\n/etc\n");
    expect(await start(folder)).toMatchObject(held(14, /remote_initialdir names inside the container/));
  });

  test("an image is pulled through the agent's proxy, which neither the job nor its wrapper sees", async () => {
    const asked = [];
    const proxy = createServer((request, response) => {
      asked.push(request.url);
      response.end(readFileSync(images.sif));
    }).listen(0, "127.0.0.1");
    await once(proxy, "listening");
    vi.stubEnv("http_proxy", `http://site:made-up@127.0.0.1:${proxy.address().port}`);
    for (const name of ["HTTP_PROXY", "no_proxy", "NO_PROXY"]) vi.stubEnv(name, undefined);
    onTestFinished(() => {
      vi.unstubAllEnvs();
      proxy.close();
    });
    const machine = newMachine();
    machine.configure(`USER_JOB_WRAPPER = ${machine.write("wrapper", '#!/bin/sh\n/usr/bin/env >$0.saw\nexec "$@"')}`);
    for (const ContainerImage of ["http://images.localhost/b.sif", images.unpacked]) {
      expect(await machine.ending(machine.script("env", { ContainerImage }))).toEqual(exited(0));
      for (const seen of [machine.read("out"), machine.read("wrapper.saw")]) {
        expect(seen).toContain("_CONDOR_SLOT");
        expect(seen).not.toContain("made-up");
      }
    }
    expect(asked).toContain("http://images.localhost/b.sif");
  });

  test.skipIf(lacks("root"))("the job's account cannot read the variables of the process that pulls", async () => {
    const proxy = createServer().listen(0, "127.0.0.1");
    await once(proxy, "listening");
    vi.stubEnv("http_proxy", `http://site:made-up@127.0.0.1:${proxy.address().port}`);
    for (const name of ["HTTP_PROXY", "no_proxy", "NO_PROXY"]) vi.stubEnv(name, undefined);
    onTestFinished(() => {
      vi.unstubAllEnvs();
      proxy.close().closeAllConnections();
    });
    const machine = newMachine();
    const ContainerImage = `http://images.localhost/${randomUUID()}.sif`;
    machine.script("true", { ContainerImage });
    await once(proxy, "request");
    const [pull] = execFileSync("pgrep", ["-f", ContainerImage], { encoding: "utf8" }).split("\n");
    const look = `grep -ac made-up /proc/${pull}/environ`;
    expect(execSync(look, { encoding: "utf8" })).toBe("1\n");
    await machine.outcome(machine.script(look));
    expect(machine.read("err")).toContain("Permission denied");
  });

  test("a guest's job has a name, the folders that it asks for, and no network if it wants none", async () => {
    const machine = newMachine();
    const job = { ...inImage(), RunAsOwner: false, MountUnderScratch: "/data", DockerNetworkType: "none" };
    const run = machine.script("echo x >/data/f; cat /data/f; id -un; cat /proc/net/dev >&2", job);
    expect(await machine.ending(run)).toEqual(exited(0));
    expect(machine.read("out")).toMatch(IS_ROOT ? /^x\nguest\d+\n$/ : /^x\n/);
    expect(machine.read("err").match(/\w+(?=:)/g)).toEqual(["lo"]);
  });

  test("a job that exits to save a checkpoint starts again in its image", async () => {
    const machine = newMachine();
    const job = { ...inImage(), WantFTOnCheckpoint: true, SuccessCheckpointExitCode: 85 };
    const run = machine.script("cat /etc/image; [ -e saved ] || { echo >saved; exit 85; }", job);
    expect(await machine.ending(run)).toEqual(exited(0));
    expect(machine.read("out")).toBe("busybox\nbusybox\n");
  });

  test("on a shared file system, the image and the executable may lie outside an oddly named folder", async () => {
    const machine = newMachine();
    const Iwd = join(machine.home, "a, b:c $x");
    mkdirSync(Iwd);
    const job = { Iwd, ContainerImage: "busybox", TransferInput: images.unpacked, Out: "../out", Err: "../err" };
    const Cmd = machine.write("job.sh", "#!/bin/sh\npwd; echo $FROM_IMAGE");
    expect(await machine.ending(machine.start({ ...job, Cmd }))).toEqual(exited(0));
    expect(machine.read("out")).toBe(`${Iwd}\nyes\n`);
  });

  test("without an executable the run script runs, and a bare name is looked for on the image's PATH", async () => {
    const machine = newMachine();
    const job = { ...inImage(), TransferExecutable: false };
    await machine.ending(machine.start({ ...job, Cmd: "", Args: "one two" }));
    await machine.ending(machine.start({ ...job, Cmd: "cat", Args: "/etc/image", Out: "second" }));
    expect([machine.read("out"), machine.read("second")]).toEqual(["run script: one two\n", "busybox\n"]);
  });

  test.each([
    ["absent.sif", /apptainer could not start .*absent.sif.*no such file/],
    ["broken.sif", /format not recognized/],
  ])("%s holds the job, in Apptainer's words", async (ContainerImage, reason) => {
    const machine = newMachine();
    machine.write("broken.sif", "not an image\n".repeat(500));
    expect(await machine.ending(machine.script("", { ContainerImage }))).toMatchObject(held(45, reason));
  });

  test("a site can put jobs in its own image, with its mounts, options and wrapper", async () => {
    const machine = newMachine();
    const wrapper = machine.write("wrap", '#!/bin/sh\nAPPTAINERENV_WRAPPED=wrapped exec "$@"');
    machine.configure(`SINGULARITY_JOB = TARGET.Boxed\nSINGULARITY_IMAGE_EXPR = "${images.unpacked}"
      SINGULARITY_BIND_EXPR = "${images.unpacked}/etc:/data"\nSINGULARITY_EXTRA_ARGUMENTS = --env EXTRA=extra
      USER_JOB_WRAPPER = ${wrapper}`);
    const run = machine.script("echo $(cat /etc/image /data/image) $EXTRA $WRAPPED", { Boxed: true });
    expect(await machine.ending(run)).toEqual(exited(0));
    expect(machine.read("out")).toBe("busybox busybox extra wrapped\n");
  });
});
