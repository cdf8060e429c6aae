/** The linter behind `kuntur config check`. */

import type { Config } from "../config.ts";
import type { ConfigHost } from "../host.ts";
import { readConfig } from "../reader.ts";
import { type Finding, guarded, ifValid } from "./finding.ts";
import { checkRestriction, type IgnoredKnob, ignoredKnobsOf } from "./migration.ts";
import { checkMacros, checkName } from "./names.ts";
import { surveySite } from "./site.ts";
import { checkOperator, checkRestart, checkValue } from "./values.ts";

export type { Finding, IgnoredKnob };

export interface Report {
  /** In the order of the files and their lines. */
  readonly findings: readonly Finding[];
  readonly ignored: readonly IgnoredKnob[];
  /** There were so many findings that the check ended early. */
  readonly isCutShort: boolean;
}

const CHECKS = [checkName, checkMacros, checkValue, checkRestart, checkRestriction];
const MAX_FINDINGS = 200;

export function checkConfig(host: ConfigHost, roots: readonly string[]): Report & { readonly config: Config } {
  // Each subsystem reads the files for itself, and mostly meets the same mistakes.
  const findings = new Map<string, Finding>();
  const add = (found: readonly Finding[]): void => {
    for (const finding of found) {
      if (findings.size < MAX_FINDINGS) findings.set(JSON.stringify([finding.at, finding.problem]), finding);
    }
  };
  const config = readConfig(host, { files: roots, onMistake: (mistake) => add([{ ...mistake, severity: "error" }]) });
  const site = surveySite(config);
  add(config.warnings.map((complaint) => ({ ...complaint, severity: "warning" })));
  add(site.history.flatMap(checkOperator));
  const ignored: IgnoredKnob[] = [];
  for (const setting of site.settings) {
    if (findings.size >= MAX_FINDINGS) break;
    if (setting.definition.stray !== undefined) continue;
    for (const check of CHECKS) add(guarded(() => check(setting, site)));
    ignored.push(...(ifValid(() => ignoredKnobsOf(setting)) ?? []));
  }
  const files = [...new Set([...config.files, ...site.history.map(({ at }) => at?.file)])];
  const byPosition = ({ at: left }: Finding | IgnoredKnob, { at: right }: Finding | IgnoredKnob): number =>
    files.indexOf(left?.file) - files.indexOf(right?.file) || (left?.line ?? 0) - (right?.line ?? 0);
  return {
    config,
    findings: [...findings.values()].sort(byPosition),
    ignored: ignored.sort(byPosition),
    isCutShort: findings.size >= MAX_FINDINGS,
  };
}
