import { startProbe } from "../probe.ts";

const MAX_OUTPUT_CHARACTERS = 1024 * 1024;

export type Answer =
  | { readonly isOk: true; readonly output: string }
  /** In the program's own words, if it had any. */
  | { readonly isOk: false; readonly problem: string };

/** Runs one of a runtime's commands with the agent's account. It is killed when `signal` aborts. */
export function ask(command: readonly string[], signal: AbortSignal, environment = {}): Promise<Answer> {
  const [executable = "", ...args] = command;
  const late: Answer = { isOk: false, problem: `${executable} did not answer in time` };
  if (signal.aborted) return Promise.resolve(late);
  return new Promise((resolve) => {
    let output = "";
    const abort = (): void => {
      probe.kill();
      resolve(late);
    };
    signal.addEventListener("abort", abort, { once: true });
    const probe = startProbe(
      { executable, args, environment, folder: "/" },
      {
        output(text) {
          output = (output + text).slice(-MAX_OUTPUT_CHARACTERS);
        },
        ended({ failure, errors }) {
          signal.removeEventListener("abort", abort);
          resolve(failure ? { isOk: false, problem: errors || `${executable} ${failure}` } : { isOk: true, output });
        },
      },
    );
  });
}
