import { join } from "node:path";

export type Target = { atMost: number } | { atLeast: number };

/** What a benchmark's default export is given. It proves its work with `node:assert`, and cleans up after itself. */
export interface Bench {
  /** The fraction of the full size to run at. */
  readonly scale: number;
  /** An empty folder on disk, which is removed afterwards. */
  readonly folder: string;
  /** A count of the full size at this scale, and at least 1. */
  readonly sized: (count: number) => number;
  /** The path by which Node.js runs `bench/programs/NAME.ts`. */
  readonly program: (name: string) => string;
  /** Prints a figure beside its target. A miss fails the run, unless that is only for the proofs. */
  readonly figure: (label: string, value: number, unit: string, target?: Target) => void;
  readonly note: (text: string) => void;
}

interface Settings {
  scale: number;
  folder: string;
  programs: string;
  isForProofs: boolean;
}

function rounded(value: number): string {
  return value.toLocaleString("en-US", value < 100 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 });
}

function judge(value: number, target: Target): { isMet: boolean; bound: string } {
  return "atMost" in target
    ? { isMet: value <= target.atMost, bound: `at most ${rounded(target.atMost)}` }
    : { isMet: value >= target.atLeast, bound: `at least ${rounded(target.atLeast)}` };
}

export function benchOf({ scale, folder, programs, isForProofs }: Settings): Bench {
  return {
    scale,
    folder,
    sized: (count) => Math.max(1, Math.round(count * scale)),
    program: (name) => join(programs, `${name}.cjs`),
    note: (text) => console.log(`  ${text}`),
    figure(label, value, unit, target) {
      if (!Number.isFinite(value)) throw new Error(`"${label}" was not measured`);
      const measured = `  ${label.padEnd(60)} ${rounded(value).padStart(10)} ${unit}`;
      if (!target || isForProofs) return console.log(measured);
      const { isMet, bound } = judge(value, target);
      console.log(`${measured.padEnd(86)} ${isMet ? "met:   " : "MISSED:"} ${bound}`);
      if (!isMet) process.exitCode = 1;
    },
  };
}
