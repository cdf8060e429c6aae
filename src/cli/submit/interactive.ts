import { usageError } from "../../client/command.ts";
import type { Submission } from "../../client/submission.ts";
import type { Config } from "../../languages/config/index.ts";

/** If nobody comes, the slot is free again after this long. */
const WAITING = `"-c 'command -p sleep 180'"`;

/** Of a job without a submit file. Shells log out after `TMOUT` idle seconds. */
const DEFAULTS = ['environment = "TMOUT=7200"', "notification = never", "priority = 1000", "request_memory = 512M"];

/**
 * These are meant for the job's own program. The stand-in would empty what an earlier run printed, and a shell's last
 * status would have the job run again, with nobody in it.
 */
const NOT_FOR_A_SHELL = String.raw`output error stream_output stream_error max_retries retry_until success_exit_code
  on_exit_remove on_exit_hold checkpoint_exit_code`.split(/\s+/);

/** `hasFile` is false if the user has named no submit file. The site's own file says itself what its job runs. */
export function asInteractive(submission: Submission, hasFile: boolean, config: Config): Submission {
  const { prepended = [], appended = [] } = submission;
  if (prepended.some((line) => line.startsWith("max_materialize")))
    throw usageError("Interactive jobs cannot be materialized late", "leave out -factory");
  const sitesFile = hasFile ? undefined : config.get("INTERACTIVE_SUBMIT_FILE");
  const standIn = [
    `interactive_executable = ${config.string("INTERACTIVE_SUBMIT_CMD_OVERRIDE")}`,
    `interactive_args = ${config.get("INTERACTIVE_SUBMIT_ARGS_OVERRIDE") ?? WAITING}`,
  ];
  const marked = { ...submission, isInteractive: true, appended: [...appended, "MY.InteractiveJob = true"] };
  const description = "description = interactive job";
  if (sitesFile) return { ...marked, from: { file: sitesFile }, prepended: [description, ...prepended] };
  if (hasFile) {
    const blanks = NOT_FOR_A_SHELL.map((name) => `${name} =`);
    return { ...marked, prepended: [description, ...standIn, ...prepended], appended: [...blanks, ...marked.appended] };
  }
  return {
    ...marked,
    from: { text: "", name: "command line" },
    prepended: [description, ...standIn, ...DEFAULTS, ...prepended],
    queue: submission.queue ?? "1",
  };
}
