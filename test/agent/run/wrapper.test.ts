import { expect, test } from "vitest";
import { settingsOf } from "../../../src/agent/run/settings.ts";
import { configFromText } from "../../../src/languages/config/index.ts";
import { Machine } from "./machine.ts";

function wrappedBy(script: string): Machine {
  const machine = new Machine();
  machine.configure(`USER_JOB_WRAPPER = ${machine.write("wrapper", `#!/bin/sh\n${script}\n`)}`);
  return machine;
}

test("the wrapper gets the job's command, and the job's exit code stands", async () => {
  const machine = wrappedBy('export SITE=here; exec "$@"');
  const run = machine.script('echo "$SITE [$1]"; exit 3', { Arguments: "'a b'" });
  expect(await machine.ending(run)).toEqual({ kind: "exited", exit: { kind: "code", code: 3 } });
  expect(machine.read("out")).toBe("here [a b]\n");
});

test("a wrapper that writes its error file, or is missing, sends the job back to the queue", async () => {
  const machine = wrappedBy('printf "no licence\\nserver\\n" >"$_CONDOR_WRAPPER_ERROR_FILE"; exit 1');
  const refusal = (why: string) => ({ kind: "refused", reason: `The machine's USER_JOB_WRAPPER failed: ${why}` });
  expect(await machine.ending(machine.script(""))).toEqual(refusal("no licence server"));
  machine.configure(`USER_JOB_WRAPPER = ${machine.home}/absent`);
  expect(await machine.ending(machine.script(""))).toEqual(refusal("No such file or directory (errno 2)"));
});

test("a missing executable is still held", async () => {
  const machine = wrappedBy('exec "$@"');
  expect(await machine.ending(machine.start({ Cmd: "absent" }))).toMatchObject({ hold: { code: 6, subcode: 2 } });
});

test("the wrapper needs a full path", () => {
  expect(() => settingsOf(configFromText("USER_JOB_WRAPPER = wrap.sh"))).toThrow(/not a full path/);
});
