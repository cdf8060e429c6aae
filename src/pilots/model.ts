import { usageError } from "../client/command.ts";
import { offersOf } from "../core/slots/advertise.ts";
import type { SlotOffer } from "../core/slots/slot.ts";
import { parseExpr, toField } from "../languages/classad/index.ts";
import { readConfig } from "../languages/config/index.ts";
import { configHost } from "../os/config.ts";
import type { Fleet } from "./fleet.ts";
import { configTextOf, timetableOf } from "./settings.ts";
import { newPilotName } from "./submission.ts";

const FILE = "/the pilots' configuration";
/** A pilot has used some of its time when it joins. A job that only fits the whole would call pilots for ever. */
const MAX_START_MS = 60_000;

/** The slots that a pilot would offer if it joined now, on a node with this machine's system. */
export function modelOf(fleet: Fleet, nowMs: number): SlotOffer[] {
  const lengthMs = 1000 * fleet.seconds;
  const drainMs = fleet.drainSeconds && 1000 * fleet.drainSeconds;
  const startMs = Math.min(MAX_START_MS, (lengthMs - (drainMs ?? 0)) / 10);
  const timetable = timetableOf(nowMs - startMs, lengthMs, drainMs);
  const text = configTextOf({ ...fleet, name: newPilotName(fleet), timetable, labels: {}, gpuKnobs: [] });
  const host = configHost({}, FILE);
  const read: typeof host.read = (path) => (path === FILE ? Buffer.from(text) : host.read(path));
  const config = readConfig({ ...host, read }, { subsystem: "STARTD", files: [FILE] });
  const ids = Array.from({ length: fleet.gpus }, (_, index) => `CUDA${index}`);
  const gpus = { DetectedGPUs: ids.join(", "), Common: gpuPropertiesOf(fleet) };
  return offersOf(config, 1024 * fleet.diskMiB, fleet.gpus > 0 ? { GPUs: gpus } : {});
}

function gpuPropertiesOf({ gpuProperties }: Fleet): ReturnType<typeof toField> {
  const properties = parseExpr(gpuProperties);
  if (properties.kind === "record") return toField(properties);
  throw usageError("--gpu-properties takes an ad", "write one as in '[Capability = 8.0; GlobalMemoryMb = 40000]'");
}
