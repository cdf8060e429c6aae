import { defineCommand } from "../../client/command.ts";
import { Session } from "../../client/connection.ts";
import { selectionOf, TARGET_OPERANDS } from "../jobs/targets.ts";
import { LISTING_DETAILS } from "../listing/options.ts";
import { OPTIONS, type QueueArguments } from "../queue/options.ts";
import { type Presenter, presenterOf } from "../queue/presenters.ts";
import { type JobQuery, sourcesOf } from "../queue/sources.ts";
import { specialViewOf } from "../queue/views.ts";

export const command = defineCommand({
  summary: "List the jobs in the queue, or explain why they do not run",
  operands: TARGET_OPERANDS,
  details: `You see your own jobs, unless you name jobs or users, add -allusers or are a queue superuser.

${LISTING_DETAILS}`,
  options: OPTIONS,
  async run(args) {
    const query = { selection: selectionOf(args, specialViewOf(args)?.constraint), limit: args.integer("limit", 1) };
    const session = new Session(args);
    const presenter = await choosePresenter(args, session, query);
    let status = 0;
    for await (const source of sourcesOf(args, session, query)) {
      if (source) await presenter.show(source);
      else status = 1;
    }
    presenter.end?.();
    return status;
  },
});

async function choosePresenter(args: QueueArguments, session: Session, query: JobQuery): Promise<Presenter> {
  const analyzes = args.has("analyze") || args.has("better-analyze") || args.has("reverse-analyze");
  if (!analyzes && !args.has("unmatchable")) return presenterOf(args, session, query);
  const { analysisPresenter, onlyUnmatchable } = await import("../queue/analysis/analyze.ts");
  return analyzes
    ? analysisPresenter(args, session)
    : onlyUnmatchable(presenterOf(args, session, query), args, session);
}
