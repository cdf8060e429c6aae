import { chmodSync, mkdirSync, readdirSync, statSync, utimesSync } from "node:fs";
import { expect, test } from "vitest";
import { lacks } from "../../support/needs.ts";
import { AccessPoint } from "./access-point.ts";
import { Machine, until } from "./machine.ts";

const MIB = 2 ** 20;

function pool(knobs = "") {
  const machine = new Machine(knobs);
  const access = new AccessPoint(machine);
  const fill = (name, letter, mib = 1) => machine.write(name, letter.repeat(mib * MIB), 0o644);
  /** Gives what the job printed, or how it failed. */
  const run = async (body, TransferInput, job = {}) => {
    const Out = `out${machine.jobs.size}`;
    const id = machine.script(body, { ShouldTransferFiles: "YES", TransferInput, Out, ...job });
    const ending = await machine.ending(id);
    await access.publish(id);
    return ending.kind === "exited" ? machine.read(Out) : ending;
  };
  const cached = () => readdirSync(`${machine.execute}/.kuntur-cache`);
  return { machine, fill, run, cached, sentMiB: () => Math.floor(access.bytesSent / MIB) };
}

test("a sweep's common input crosses once, and no job's writes reach another", async () => {
  const { machine, fill, run, sentMiB } = pool();
  mkdirSync(`${machine.home}/d`);
  fill("d/big", "a");
  const job = () => run("head -c 2 d/big; wc -c <d/big; echo spoiled 1<>d/big", "d");
  const together = await Promise.all([job(), job(), job(), job()]);
  expect([...together, await job()]).toEqual(Array(5).fill(`aa${MIB}\n`));
  expect(sentMiB()).toBe(1);
});

test("a changed file is sent anew, even with its size and time as they were", async () => {
  const { fill, run } = pool();
  for (const letter of "abc") {
    utimesSync(fill("big", letter), 1000, 1000);
    expect(await run("head -c 1 big", "big")).toBe(letter);
  }
});

test("a cached input does not return as output", async () => {
  const { fill, run } = pool();
  const path = fill("big", "a");
  const { ino } = statSync(path);
  await run("true", "big");
  expect(statSync(path).ino).toBe(ino);
});

test.skipIf(lacks("root"))(
  "users who share an account share no files, and the right to read is checked each time",
  async () => {
    const { machine, fill, run, sentMiB } = pool();
    machine.configure("SLOT1_USER = nobody");
    mkdirSync(`${machine.home}/d`);
    fill("d/big", "a");
    const as = async (Owner) => {
      const body = `id -un; ls ${machine.execute}/.kuntur-cache || echo shut`;
      const result = await run(body, "d/big", { Owner, User: `${Owner}@far` });
      // The account passes to the next user only when this one's sandbox has gone.
      machine.runner.release(`1-${machine.jobs.size}`);
      await until(() => !machine.leftovers().some((name) => name.startsWith("run_")));
      return result;
    };
    expect([await as("ann"), await as("bob"), await as("ann")]).toEqual(Array(3).fill("nobody\nshut\n"));
    expect(sentMiB()).toBe(2);
    chmodSync(`${machine.home}/d`, 0o700);
    expect(await as("ann")).toMatchObject({ hold: { code: 13, subcode: 13 } });
  },
);

test("the cache keeps to its size, dropping what was used longest ago", async () => {
  const { fill, run, cached, sentMiB } = pool("KUNTUR_INPUT_CACHE_MB = 2");
  for (const name of "abc") fill(name, name);
  fill("huge", "h", 3);
  for (const name of "abaca") expect(await run(`head -c 1 ${name}`, name)).toBe(name);
  expect(sentMiB()).toBe(3);
  expect(await run("head -qc 1 a b c huge", "a,b,c,huge")).toBe("abch");
  await until(() => cached().length === 2);
});

test("transfers past a job's limits hold it, and what it printed returns", async () => {
  const { machine, fill, run } = pool();
  fill("big", "a", 2);
  expect(await run("true", "big", { MaxTransferInputMB: 1 })).toMatchObject({ hold: { code: 32 } });
  const held = await run("cp big copy; echo said", "big", { MaxTransferInputMB: 3, MaxTransferOutputMB: 1 });
  expect(held).toMatchObject({ hold: { code: 33, reason: expect.stringContaining("copy") } });
  expect([machine.read("out1"), machine.read("copy")]).toEqual(["said\n", ""]);
});
