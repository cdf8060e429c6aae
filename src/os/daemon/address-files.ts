// Where HTCondor's clients look for a daemon on their own machine.
import { messageOf } from "../../base/errors.ts";
import type { Log } from "../../base/log.ts";
import { CONDOR_PLATFORM_BANNER, CONDOR_VERSION_BANNER } from "../../base/version.ts";
import type { Config } from "../../languages/config/index.ts";
import { replaceDurably } from "../durable-file.ts";

export function writeAddressFile(config: Config, knob: string, address: string, log: Log): void {
  write(config, knob, [address, CONDOR_VERSION_BANNER, CONDOR_PLATFORM_BANNER], log);
}

export function writeAdFile(config: Config, knob: string, texts: Readonly<Record<string, string>>, log: Log): void {
  const ad = { ...texts, CondorVersion: CONDOR_VERSION_BANNER, CondorPlatform: CONDOR_PLATFORM_BANNER };
  write(
    config,
    knob,
    Object.entries(ad).map(([name, text]) => `${name} = ${JSON.stringify(text)}`),
    log,
  );
}

/** Only those clients depend on it, so a full disk is no reason not to start. */
function write(config: Config, knob: string, lines: readonly string[], log: Log): void {
  const path = config.get(knob);
  try {
    if (path) replaceDurably(path, `${lines.join("\n")}\n`);
  } catch (error) {
    log.warn({ knob, problem: messageOf(error) }, "HTCondor's clients on this machine will not find the daemon");
  }
}
