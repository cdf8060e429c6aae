import type { Exit } from "../../../languages/joblog/events.ts";

/** The job has ended, and every process of it is dead. */
export interface JobExit {
  readonly kind: "exit";
  readonly atMs: number;
  /**
   * `self`, a `stop` order, the end of the `lease`, a `signal` to the shim, the kernel's kill for lack of `memory`, or a
   * `container` that went without a result.
   */
  readonly cause: string;
  readonly exit: Exit;
  readonly userSeconds: number;
  readonly systemSeconds: number;
  /** Of the largest single process. */
  readonly peakResidentKiB: number;
}

export interface StartFailure {
  readonly kind: "failed";
  readonly step: string;
  readonly errno: number;
  /** The first bytes of the executable, if the job's user can read it, or the words of a runtime or a wrapper. */
  readonly head?: string;
}

/** A line that the fork server or a shim writes to a run's record. */
export type Fact =
  | { readonly kind: "launch" }
  | { readonly kind: "shim"; readonly pid: number }
  | { readonly kind: "host"; readonly pid: number }
  | { readonly kind: "start"; readonly atMs: number }
  | StartFailure
  | JobExit;

export type Facts = { readonly [Kind in Fact["kind"]]?: Extract<Fact, { kind: Kind }> };

export function factsOf(lines: readonly string[]): Facts {
  const facts = lines.map(parseFact).filter((fact) => fact !== undefined);
  return Object.fromEntries(facts.map((fact) => [fact.kind, fact]));
}

export function parseFact(line: string): Fact | undefined {
  const [kind, first = "", second = "", third = "", user, system, resident] = line.split(" ", 7);
  switch (kind) {
    case "launch":
      return { kind };
    case "shim":
    case "host":
      return { kind, pid: Number(first) };
    case "start":
      return { kind, atMs: Number(first) };
    case "failed": {
      const head = third === "-" ? undefined : Buffer.from(third, "hex").toString();
      return { kind, step: first, errno: Number(second), head };
    }
    case "exit":
      // A full disk can cut the line short, and the next line then runs on from it.
      if (!/^exit \d+ [a-z]+( \d+){4}$/.test(line)) return undefined;
      return {
        kind,
        atMs: Number(first),
        cause: second,
        exit: decodeWaitStatus(Number(third)),
        userSeconds: Number(user) / 1e6,
        systemSeconds: Number(system) / 1e6,
        peakResidentKiB: Number(resident),
      };
    default:
      return undefined;
  }
}

function decodeWaitStatus(status: number): Exit {
  const signal = status & 0x7f;
  return signal === 0 ? { kind: "code", code: status >> 8 } : { kind: "signal", signal, dumpedCore: status >= 0x80 };
}
