/** The linter behind `kuntur config check`. */
import type { Config } from "../config.ts";
import type { ConfigHost } from "../host.ts";
import { readConfig } from "../reader.ts";
import { type Finding, guarded, ifValid } from "./finding.ts";
import { checkRestriction, checkSharedAccount, type IgnoredKnob, ignoredKnobsOf } from "./migration.ts";
import { checkMacros, checkName } from "./names.ts";
import { surveySite } from "./site.ts";
import { checkFixed, checkOperator, checkRestart, checkValue } from "./values.ts";

export type { Finding, IgnoredKnob };

export interface Report {
  /** Both lists are in the order of the files and their lines. */
  readonly findings: readonly Finding[];
  readonly ignored: readonly IgnoredKnob[];
  /** There were so many findings that the check ended early. */
  readonly isCutShort: boolean;
}

/** A check that needs more than the language knows. It runs only on a configuration with no errors. */
type FurtherCheck = (config: Config) => readonly Finding[];

const CHECKS = [checkName, checkMacros, checkValue, checkRestart, checkRestriction, checkSharedAccount];
const MAX_FINDINGS = 100;

class TooManyFindings extends Error {}

export function checkConfig(host: ConfigHost, roots: readonly string[], furtherCheck?: FurtherCheck): Report {
  const report = new ReportBuilder();
  try {
    const config = readConfig(host, {
      files: roots,
      onMistake: (mistake) => report.add([{ ...mistake, severity: "error" }]),
    });
    checkSettings(config, report);
    if (furtherCheck && !report.hasErrors()) report.add(furtherCheck(config));
  } catch (error) {
    if (!(error instanceof TooManyFindings)) throw error;
  }
  return report.finish();
}

function checkSettings(config: Config, report: ReportBuilder): void {
  const site = surveySite(config);
  report.files = [...new Set([...config.files, ...site.history.flatMap(({ at }) => at?.file ?? [])])];
  report.add(config.warnings.map((info) => ({ ...info, severity: "warning" })));
  report.add(site.history.flatMap((definition) => [...checkOperator(definition), ...checkFixed(definition, config)]));
  for (const setting of site.settings.filter(({ definition }) => definition.stray === undefined)) {
    for (const check of CHECKS) report.add(guarded(() => check(setting, site)));
    report.ignored.push(...(ifValid(() => ignoredKnobsOf(setting)) ?? []));
  }
}

class ReportBuilder {
  /** In the order read. */
  files: readonly string[] = [];
  readonly ignored: IgnoredKnob[] = [];
  readonly #findings = new Map<string, Finding>();

  /** Each subsystem reads the files for itself and mostly meets the same mistakes, so repeats are dropped. */
  add(findings: readonly Finding[]): void {
    for (const finding of findings) {
      this.#findings.set(JSON.stringify([finding.at, finding.problem]), finding);
      if (this.#findings.size >= MAX_FINDINGS) throw new TooManyFindings();
    }
  }

  hasErrors(): boolean {
    return [...this.#findings.values()].some(({ severity }) => severity === "error");
  }

  finish(): Report {
    const rankOf = ({ at }: Finding | IgnoredKnob): number => this.files.indexOf(at?.file ?? "");
    const byPosition = (left: Finding | IgnoredKnob, right: Finding | IgnoredKnob): number =>
      rankOf(left) - rankOf(right) || (left.at?.line ?? 0) - (right.at?.line ?? 0);
    return {
      findings: [...this.#findings.values()].sort(byPosition),
      ignored: this.ignored.toSorted(byPosition),
      isCutShort: this.#findings.size >= MAX_FINDINGS,
    };
  }
}
