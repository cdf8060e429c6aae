import type { Duplex } from "node:stream";
import { Agent } from "../../agent/agent.ts";
import { messageOf, UserError } from "../../base/errors.ts";
import { classAdEnvironment } from "../../host/classad-environment.ts";
import { systemClock } from "../../host/clock.ts";
import { ensureFolder } from "../../host/folders.ts";
import { dialLocally } from "../../host/local-socket.ts";
import { isPoolAccount } from "../../host/pool-account.ts";
import { freeDiskKiB, takeReadings } from "../../host/readings.ts";
import { createRunner } from "../../host/runner/create-runner.ts";
import { accessPointAddress, managerAddress, poolAddress } from "../../protocol/addresses.ts";
import { greet } from "../../protocol/dialling.ts";
import { PROTOCOL_VERSION, RUN_SUPERSEDED } from "../../protocol/greeting.ts";
import type { StartRole } from "./running-role.ts";

export const start: StartRole = async (config, log) => {
  let current = config;
  const pool = poolAddress(config);
  const isTrusted = (uid: number): boolean => isPoolAccount(current, uid);

  const dialTransfer = async (accessPoint: string, run: string): Promise<Duplex> => {
    try {
      const link = await dialLocally(accessPointAddress(pool, accessPoint), isTrusted);
      await greet(link, { protocol: PROTOCOL_VERSION, role: "transfer", run });
      return link.detach();
    } catch (error) {
      // The runner gives up on a UserError, and any other refusal may pass.
      throw error instanceof UserError && error.code === RUN_SUPERSEDED ? error : new Error(messageOf(error));
    }
  };

  ensureFolder(config, "SPOOL");
  const env = classAdEnvironment(config, ["STARTD"]);
  const agent = new Agent({
    config,
    clock: systemClock,
    env,
    log,
    dial: () => dialLocally(managerAddress(pool), isTrusted),
    freeDiskKiB: freeDiskKiB(ensureFolder(config, "EXECUTE")),
    runner: createRunner({ config: () => current, log, dial: dialTransfer }),
    takeReadings,
  });
  return {
    reconfigure(next) {
      const nextEnv = classAdEnvironment(next, ["STARTD"]);
      agent.reconfigure(next);
      Object.assign(env, nextEnv);
      current = next;
    },
    shutDown: (pace) => agent.shutDown(pace),
  };
};
