import { usageError } from "../../client/command.ts";
import type { Submission } from "../../client/submission.ts";
import type { Config } from "../../languages/config/index.ts";

/** If nobody comes, the slot is free again after this long. */
const WAITING = `"-c 'command -p sleep 180'"`;

/** Of a job without a submit file. Shells log out after `TMOUT` idle seconds. */
const DEFAULTS = ['environment = "TMOUT=7200"', "notification = never", "priority = 1000", "request_memory = 512M"];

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
  if (hasFile) return { ...marked, prepended: [description, ...standIn, ...prepended] };
  return {
    ...marked,
    from: { text: "", name: "command line" },
    prepended: [description, ...standIn, ...DEFAULTS, ...prepended],
    queue: submission.queue ?? "1",
  };
}
