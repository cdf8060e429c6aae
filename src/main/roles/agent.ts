import { Agent } from "../../agent/agent.ts";
import { Cron } from "../../agent/cron.ts";
import { ExitScreen } from "../../agent/exit-screen.ts";
import { Runtimes } from "../../agent/linux/containers/runtimes.ts";
import { discoverResources } from "../../agent/linux/discovery.ts";
import { healthOf } from "../../agent/linux/health.ts";
import { startProbe } from "../../agent/linux/probe.ts";
import { probeAccountOf } from "../../agent/linux/probe-account.ts";
import { freeDiskKiB, takeReadings } from "../../agent/linux/readings.ts";
import { Routes } from "../../agent/routes.ts";
import { createRunner } from "../../agent/run/create-runner.ts";
import { describeIsolation } from "../../agent/run/isolation.ts";
import { keptKiB } from "../../agent/run/kept-sandboxes.ts";
import { claimExecute } from "../../agent/run/scratch.ts";
import { settingsOf } from "../../agent/run/settings.ts";
import { findSitePlugins } from "../../agent/run/site-plugins.ts";
import { offersOf } from "../../core/slots/advertise.ts";
import { ClassAd } from "../../languages/classad/index.ts";
import { dialAsRole } from "../../net/reach.ts";
import { classAdEnvironment } from "../../os/classad-environment.ts";
import { systemClock } from "../../os/clock.ts";
import { ensureFolder } from "../../os/folders.ts";
import { isPoolAccount } from "../../os/pool-account.ts";
import { storeMemoryOf } from "../../os/store-memory.ts";
import { managersOf, poolAddress } from "../../protocol/addresses.ts";
import type { StartRole } from "./running-role.ts";
import { transferDial } from "./transfer-dial.ts";

export const start: StartRole = async (config, log, _switchedOff, leave) => {
  let current = config;
  const routes = new Routes(systemClock);
  const dialTransfer = transferDial(poolAddress(config), routes, (uid) => isPoolAccount(current, uid));

  ensureFolder(config, "SPOOL");
  const env = classAdEnvironment(config, ["STARTD"]);
  const execute = ensureFolder(config, "EXECUTE");
  claimExecute(execute);
  const diskKiB = freeDiskKiB(execute) + keptKiB(execute);
  // Only at the start, so that a driver that hangs later costs a reconfig neither time nor devices.
  const discovered = await discoverResources(config, log);
  let plugins = await findSitePlugins(config, log);
  const exits = config.boolean("KUNTUR_SIGTERM_REACHES_JOBS") ? new ExitScreen(systemClock) : undefined;
  process.on("SIGTERM", () => exits?.noteSignal());
  const runtimes = new Runtimes(log);
  const agent = new Agent({
    config,
    clock: systemClock,
    env,
    log,
    dial: () => dialAsRole(current, managersOf(config)),
    routes,
    freeDiskKiB: diskKiB,
    discover: () => discovered,
    runner: createRunner({
      config: () => current,
      log,
      dial: dialTransfer,
      sitePlugins: () => plugins.byMethod,
      runtimes,
    }),
    storeMemory: storeMemoryOf(config, log),
    exits,
    leave,
    takeReadings,
    takeHealth: () => healthOf(current),
  });
  const cron = new Cron({
    clock: systemClock,
    env,
    log,
    startProbe: (program, listener) => startProbe(program, listener, probeAccountOf(current)),
    machineAd: () => ClassAd.fromRecord({ ...offersOf(current, diskKiB, discovered)[0]?.ad, ...takeReadings() }),
    publish: (source, attributesFor) => agent.publish(source, attributesFor),
  });
  const testRuntimes = (): void =>
    void runtimes.test(current, (found) => agent.publish("container runtimes", () => found));
  const publishIsolation = (): void =>
    agent.publish("isolation", describeIsolation(settingsOf(current), offersOf(current, diskKiB, discovered), log));
  publishIsolation();
  cron.configure(config);
  const advertisePlugins = (): void => agent.publish("transfer plug-ins", () => plugins.attributes);
  if (plugins.byMethod.size > 0) advertisePlugins();
  const findPluginsAnew = async (next: typeof config): Promise<void> => {
    const found = await findSitePlugins(next, log);
    if (next !== current || found.byMethod.size + plugins.byMethod.size === 0) return;
    plugins = found;
    advertisePlugins();
  };
  testRuntimes();
  return {
    reconfigure(next) {
      const nextEnv = classAdEnvironment(next, ["STARTD"]);
      // The runner reads its knobs later, so a fault in them is looked for now.
      settingsOf(next);
      agent.reconfigure(next);
      Object.assign(env, nextEnv);
      current = next;
      publishIsolation();
      cron.configure(next);
      void findPluginsAnew(next);
      testRuntimes();
    },
    async shutDown(pace) {
      cron.stop();
      await Promise.all([agent.shutDown(pace), runtimes.stop()]);
    },
  };
};
