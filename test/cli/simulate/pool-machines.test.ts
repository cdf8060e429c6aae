import { expect, test } from "vitest";
import { stringify } from "yaml";
import { machineEntries } from "../../../src/cli/simulate/from-pool.ts";
import { offersOf } from "../../../src/core/slots/advertise.ts";
import { ClassAd } from "../../../src/languages/classad/index.ts";
import { configFromText } from "../../../src/languages/config/index.ts";
import { resultsOf } from "../../support/scenario.ts";

const MIXED = `MACHINE_RESOURCE_GPUs = 2
NUM_SLOTS_TYPE_1 = 2
SLOT_TYPE_1 = cpus=1, memory=1024, gpus=0
SLOT_TYPE_1_START = TARGET.Owner == Keeper
Keeper = "ann"
STARTD_ATTRS = Keeper
NUM_SLOTS_TYPE_2 = 1
SLOT_TYPE_2 = cpus=6, gpus=2
SLOT_TYPE_2_PARTITIONABLE = true`;

const slotsOf = (host, config, diskKiB) =>
  offersOf(configFromText(`FULL_HOSTNAME = ${host}\n${config}`), diskKiB).map(({ ad }) => ClassAd.fromRecord(ad));

test("machines that are alike share an entry, which keeps their slots, resources and policy", async () => {
  const slots = [
    ...slotsOf("a", MIXED, 2 ** 28),
    ...slotsOf("b", MIXED, 2 ** 28 + 999),
    ...slotsOf("c", "START = false", 2 ** 28),
  ];
  const machines = machineEntries(slots, new Set(["filesystemdomain"]));
  expect(machines).toMatchObject([
    { hosts: ["a", "b"], cpus: 8, gpus: 2 },
    { name: "c", cpus: 8 },
  ]);

  const arrivals = [
    { user: "cat", count: 99, gpus: 1, runs_for: "9h" },
    { user: "bob", at: "1m", count: 99, runs_for: "9h" },
    { user: "ann", at: "2m", count: 99, runs_for: "9h" },
  ];
  const [{ users }] = await resultsOf(stringify({ duration: "5m", machines, arrivals }));
  expect([users.cat.running, users.bob.running, users.ann.running]).toEqual([4, 8, 4]);
});
