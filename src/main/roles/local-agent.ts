import { Agent } from "../../agent/agent.ts";
import { healthOf } from "../../agent/linux/health.ts";
import { freeDiskKiB } from "../../agent/linux/readings.ts";
import { createRunner } from "../../agent/run/create-runner.ts";
import type { Log } from "../../base/log.ts";
import { localAgentOf } from "../../core/queue/local-jobs.ts";
import { type Config, configFromText } from "../../languages/config/index.ts";
import { classAdEnvironment } from "../../os/classad-environment.ts";
import { systemClock } from "../../os/clock.ts";
import { ensureFolder } from "../../os/folders.ts";
import { storeMemoryOf } from "../../os/store-memory.ts";
import { accessPointNameOf } from "../../protocol/addresses.ts";
import type { Dial } from "../../protocol/link.ts";

/** What jobs can ask about. The site's policy for slots is not among them, since these jobs take no slot. */
const FACTS =
  "FULL_HOSTNAME IP_ADDRESS ARCH OPSYS OPSYSNAME OPSYSMAJORVER OPSYSANDVER DETECTED_CPUS DETECTED_MEMORY UID_DOMAIN FILESYSTEM_DOMAIN SPOOL";

/** The agent with which an access point runs the jobs of the local and scheduler universes. */
export function startLocalAgent(config: () => Config, log: Log, dial: Dial): Agent {
  ensureFolder(config(), "SPOOL");
  const execute = ensureFolder(config(), "LOCAL_UNIV_EXECUTE");
  const knobs = {
    ...Object.fromEntries(FACTS.split(" ").map((knob) => [knob, config().string(knob)])),
    STARTD_NAME: localAgentOf(accessPointNameOf(config())),
    EXECUTE: execute,
    WithinResourceLimits: "true",
    KUNTUR_MIN_AVAILABLE_MEMORY: "0",
    KUNTUR_MAX_MEMORY_STALL: "100",
    KUNTUR_MIN_FREE_DISK: "1",
  };
  const own = configFromText(
    Object.entries(knobs)
      .map(([knob, value]) => `${knob} = ${value.replaceAll("$", "$(DOLLAR)")}`)
      .join("\n"),
  );
  const neverDial = (): Promise<never> => Promise.reject(new Error("a local job has no files to transfer"));
  return new Agent({
    config: own,
    clock: systemClock,
    env: classAdEnvironment(config(), ["SCHEDD"]),
    log,
    dial,
    storeMemory: storeMemoryOf(config(), log),
    freeDiskKiB: freeDiskKiB(execute),
    runner: createRunner({ config, log, dial: neverDial, isLocal: true }),
    takeReadings: () => ({}),
    takeHealth: () => healthOf(own),
  });
}
