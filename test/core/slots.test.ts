import { expect, test } from "vitest";
import { offersOf } from "../../src/core/slots/advertise.ts";
import { Machine, Slot } from "../../src/core/slots/slot.ts";
import { ClassAd, SYSTEM_ENVIRONMENT } from "../../src/languages/classad/index.ts";
import { configFromText } from "../../src/languages/config/index.ts";

const offers = (text) =>
  offersOf(configFromText(`FULL_HOSTNAME = node\nNUM_CPUS = 8\nMEMORY = 8000\n${text}`), 100_000);
const sizes = (text) =>
  offers(text).map(({ partitionable, resources }) => [partitionable, ...Object.values(resources)]);
const claimFor = (slot, requests) => slot.claimFor(ClassAd.fromRecord(requests), SYSTEM_ENVIRONMENT);

test("by default a machine is one partitionable slot", () => {
  expect(sizes("")).toEqual([[true, 8, 8000, 100_000]]);
});

test("NUM_SLOTS divides it evenly into static slots", () => {
  expect(sizes("NUM_SLOTS = 2")).toEqual([
    [false, 4, 4000, 50_000],
    [false, 4, 4000, 50_000],
  ]);
});

test("slot types take amounts, fractions and percentages, and the rest is shared", () => {
  const text = `
    SLOT_TYPE_1 = cpus=1, ram = 1000, disk=10%, swap=0%
    NUM_SLOTS_TYPE_1 = 1
    SLOT_TYPE_2 = 1/4
    NUM_SLOTS_TYPE_2 = 1
    SLOT_TYPE_3 = cpus=auto
    SLOT_TYPE_3_PARTITIONABLE = true
    NUM_SLOTS_TYPE_3 = 1`;
  expect(sizes(text)).toEqual([
    [false, 1, 1000, 10_000],
    [false, 2, 2000, 25_000],
    [true, 5, 5000, 65_000],
  ]);
});

test.each([
  ["SLOT_TYPE_1 = cpus=3\nNUM_SLOTS_TYPE_1 = 3", "need 9 Cpus, but the machine has 8"],
  ["SLOT_TYPE_1 = cpus=lots\nNUM_SLOTS_TYPE_1 = 1", 'the share "lots"'],
  ["SLOT_TYPE_1 = fpgas=1\nNUM_SLOTS_TYPE_1 = 1", "define MACHINE_RESOURCE_fpgas"],
  ["RESERVED_MEMORY = 9000", "MEMORY leaves -1000"],
  ["START = (", "START"],
])("%j is refused", (text, message) => {
  expect(() => offers(text)).toThrow(message);
});

test("a knob for one slot beats the general one", () => {
  const ads = offers('NUM_SLOTS = 2\nSTARTD_ATTRS = Rack\nRack = "a"\nSLOT2_Rack = "b"\nSLOT1_START = false').map(
    ({ ad }) => ad,
  );
  expect(ads).toMatchObject([
    { Name: "slot1@node", Rack: "a", Start: false },
    { Name: "slot2@node", Rack: "b", Start: true },
  ]);
});

test("a request is rounded up, but not past what is free", () => {
  const slot = new Slot(offers("")[0]);
  expect(claimFor(slot, { RequestCpus: 0, RequestMemory: 130, RequestDisk: 1 }).resources).toEqual({
    Cpus: 1,
    Memory: 256,
    Disk: 1024,
  });
  expect(claimFor(slot, { RequestMemory: 7999 }).resources.Memory).toBe(8000);
});

test("GPUs are assigned by id, and each to one claim at a time", () => {
  const slot = new Slot(offers("MACHINE_RESOURCE_GPUs = GPU-a, GPU-b, GPU-c")[0]);
  slot.book("1-1", claimFor(slot, { RequestGPUs: 1 }));
  slot.book("1-2", claimFor(slot, { RequestGPUs: 1 }));
  slot.unbook("1-1");

  const claim = claimFor(slot, { RequestGPUs: 2 });
  expect(slot.adOf(claim).toRecord(["Name", "AssignedGPUs"])).toEqual({
    Name: "slot1_1@node",
    AssignedGPUs: "GPU-a,GPU-c",
  });
  expect(slot.shortageFor(ClassAd.fromRecord({ RequestGPUs: 3 }), SYSTEM_ENVIRONMENT)).toMatchObject({
    resource: "GPUs",
    free: 2,
  });
});

test("claims that a new layout has no place for close the machine until they end", () => {
  const machine = new Machine(() => 0);
  machine.layOut(offers("NUM_SLOTS = 2"));
  machine.book("1-1", claimFor(machine.slots[1], {}));

  machine.layOut(offers(""));
  expect(machine.hasMisfits).toBe(true);
  machine.unbook("1-1");
  expect(machine.hasMisfits).toBe(false);
});

test("each slot's ad has its policy, in which the vanilla form of a knob wins", () => {
  const [first, second] = offers(`
    NUM_SLOTS = 2
    PREEMPT = !WANT_SUSPEND
    SLOT2_WANT_SUSPEND = true
    KILL = false
    KILL_VANILLA = true
    STARTD_JOB_ATTRS = Owner Project`).map(({ ad }) => ClassAd.fromRecord(ad));
  expect([first.evaluate("Preempt"), second.evaluate("Preempt")]).toEqual([true, false]);
  expect(first.toRecord()).toMatchObject({ Kill: true, MaxJobRetirementTime: 0, StartdJobAttrs: "Owner,Project" });
});

test.each(["", 'STARTD_ATTRS = machine\nmachine = "alias"'])(
  "slots that share an ad each show their own offer",
  (text) => {
    for (const offer of offers(`NUM_SLOTS = 2\n${text}`)) {
      expect(new Slot(offer).offeredAd.entries()).toEqual(ClassAd.fromRecord(offer.ad).entries());
    }
  },
);
