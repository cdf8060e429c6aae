// What an access point adds to the submit language, for `condor_submit -capabilities` and for HTCondor's own clients.
import { readFileSync } from "node:fs";
import { messageOf } from "../base/errors.ts";
import { type AdRecord, ClassAd, literal, toField } from "../languages/classad/index.ts";
import type { Config } from "../languages/config/index.ts";
import { schemeOf } from "../languages/submit/paths.ts";
import { extendedCommandsIn, typeShownBy } from "../languages/submit/steps/extended.ts";
import { accessPointNameOf } from "../protocol/addresses.ts";

/** In the attributes that HTCondor's schedd answers with. */
export function capabilitiesOf(given: Config, withHelpText: boolean): AdRecord {
  const config = given.forSubsystem("SCHEDD");
  const commands = ClassAd.fromRecord(extendedCommandsIn(config));
  const help = config.get("EXTENDED_SUBMIT_HELPFILE");
  const isRead = help !== undefined && withHelpText && schemeOf(help) === undefined;
  return {
    LateMaterialize: config.boolean("SCHEDD_ALLOW_LATE_MATERIALIZE"),
    LateMaterializeVersion: 2,
    UseJobsets: config.boolean("USE_JOBSETS"),
    ...(commands.names().length > 0 && { ExtendedSubmitCommands: toField(literal(commands)) }),
    ...(help && (isRead ? { ExtendedSubmitHelp: helpIn(help) } : { ExtendedSubmitHelpFile: help })),
  };
}

export function describeCapabilities(config: Config): string {
  const ad = ClassAd.fromRecord(capabilitiesOf(config, true));
  const commands = [...ClassAd.fromRecord(extendedCommandsIn(config)).entries()];
  const help = ad.string("ExtendedSubmitHelp") ?? ad.string("ExtendedSubmitHelpFile");
  const width = Math.max(0, ...commands.map(([name]) => name.length));
  const lines = [
    `Schedd ${accessPointNameOf(config)}`,
    ...(ad.boolean("LateMaterialize") ? [" Has Late Materialization enabled"] : []),
    ...(ad.boolean("UseJobsets") ? [" Has Jobsets enabled"] : []),
    ...(commands.length > 0 ? [" Has Extended submit commands:"] : []),
    ...commands
      .toSorted(([a], [b]) => a.localeCompare(b))
      .map(([name, example]) => `\t${name.padEnd(width)}  value is ${typeShownBy(example)}`),
    ...(help ? [" Has Extended help:", `\t${help.trimEnd()}`] : []),
  ];
  return `${lines.join("\n")}\n`;
}

function helpIn(path: string): string {
  try {
    return readFileSync(path, "utf8");
  } catch (error) {
    return `EXTENDED_SUBMIT_HELPFILE cannot be read: ${messageOf(error)}`;
  }
}
