/** The linter behind `kuntur config check`. */
import type { ErrorInfo, SourcePosition } from "../../../base/errors.ts";
import type { Config } from "../config.ts";
import type { ConfigHost } from "../host.ts";
import { readConfig, remembering } from "../reader.ts";
import { restrictsNothing, undefinedRules } from "../restrictions.ts";
import { type Finding, guarded, ifValid } from "./finding.ts";
import {
  checkMethods,
  checkPowerSaving,
  checkRestriction,
  checkSharedAccount,
  type IgnoredKnob,
  ignoredKnobsOf,
} from "./migration.ts";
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

/** Reads settings as a daemon does, and throws the first fault that it meets. */
export interface Trial {
  read(config: Config): unknown;
  /** What a fault amounts to; by default an error. */
  judge?(fault: ErrorInfo, config: Config): Finding | undefined;
}

const CHECKS = [
  checkName,
  checkMacros,
  checkValue,
  checkRestart,
  checkRestriction,
  checkSharedAccount,
  checkMethods,
  checkPowerSaving,
];
const MAX_FINDINGS = 100;

class TooManyFindings extends Error {}

export function checkConfig(
  host: ConfigHost,
  roots: readonly string[],
  trialsOf?: (config: Config) => readonly Trial[],
): Report {
  const report = new ReportBuilder();
  const files = remembering(host);
  try {
    const config = readConfig(files, {
      files: roots,
      onMistake: (mistake) => report.add([{ ...mistake, severity: "error" }]),
    });
    checkSettings(config, report);
    const without = (omitted: ReadonlySet<string>): Config =>
      readConfig(files, { files: roots, omitted, tolerates: restrictsNothing, onMistake: () => {} });
    for (const trial of trialsOf?.(config) ?? []) runTrial(trial, config, without, report);
  } catch (error) {
    if (!(error instanceof TooManyFindings)) throw error;
  }
  return report.finish();
}

/** To find every fault in one run, the trial is repeated without the knobs that were at fault. */
function runTrial(
  trial: Trial,
  whole: Config,
  without: (omitted: ReadonlySet<string>) => Config,
  report: ReportBuilder,
): void {
  const omitted = new Set<string>();
  for (let known = -1; omitted.size > known; ) {
    known = omitted.size;
    const config = without(omitted);
    const [fault] = guarded(() => (trial.read(config), []));
    if (!fault) return;
    const isOfOmission = fault.problem
      .toLowerCase()
      .split(/[^\w.]+/)
      .some((word) => omitted.has(word));
    const finding = trial.judge ? trial.judge(fault, whole) : fault;
    if (finding && !isOfOmission && !report.hasErrorAt(fault.at)) report.add([finding]);
    for (const { name, at } of whole.settings.history) if (isSamePlace(at, fault.at)) omitted.add(name.toLowerCase());
  }
}

function isSamePlace(left: SourcePosition | undefined, right: SourcePosition | undefined): boolean {
  return left !== undefined && left.file === right?.file && left.line === right.line;
}

function checkSettings(config: Config, report: ReportBuilder): void {
  const site = surveySite(config);
  report.files = [...new Set([...config.files, ...site.history.flatMap(({ at }) => at?.file ?? [])])];
  report.add(config.warnings.map((info) => ({ ...info, severity: "warning" })));
  report.add(
    guarded(() => undefinedRules(config.forSubsystem("SCHEDD")).map((info) => ({ ...info, severity: "warning" }))),
  );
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

  hasErrorAt(place: SourcePosition | undefined): boolean {
    return [...this.#findings.values()].some(({ severity, at }) => severity === "error" && isSamePlace(at, place));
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
