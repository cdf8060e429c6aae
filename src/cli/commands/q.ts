import { defineCommand, usageError } from "../../client/command.ts";
import { Session } from "../../client/connection.ts";
import { selectionOf, TARGET_OPERANDS } from "../jobs/targets.ts";
import { allOf } from "../listing/expressions.ts";
import { LISTING_DETAILS, printFormatOf } from "../listing/options.ts";
import type { LoadedFormat } from "../print-format/load.ts";
import { OPTIONS, type QueueArguments } from "../queue/options.ts";
import { type Layout, type Presenter, presenterOf } from "../queue/presenters.ts";
import { type JobQuery, sourcesOf } from "../queue/sources.ts";
import { type AggregateKind, formatKnobOf, specialViewOf } from "../queue/views.ts";

export const command = defineCommand({
  summary: "List the jobs in the queue, or explain why they do not run",
  operands: TARGET_OPERANDS,
  details: `You see your own jobs, unless you name jobs or users, add -allusers or are a queue superuser.

${LISTING_DETAILS}`,
  options: OPTIONS,
  async run(args) {
    const session = new Session(args);
    const format = await printFormatOf(
      args,
      session.config,
      analyzes(args) ? undefined : formatKnobOf(args, session.config),
    );
    const condition = allOf([specialViewOf(args)?.constraint, ...(format?.constraints ?? [])]);
    const asked = { selection: selectionOf(args, condition), limit: args.integer("limit", 1) };
    const kind = aggregateKindOf(args, format);
    const aggregate = kind && (await import("../queue/aggregates.ts")).aggregateOf(kind, args, session, asked);
    const query = aggregate?.query ?? asked;
    const presenter = await choosePresenter(args, session, query, { format, view: aggregate?.view });
    let status = 0;
    for await (const source of sourcesOf(args, session, query)) {
      if (source) await presenter.show(aggregate?.over(source) ?? source);
      else status = 1;
    }
    presenter.end?.();
    return status;
  },
});

function analyzes(args: QueueArguments): boolean {
  return args.has("analyze") || args.has("better-analyze") || args.has("reverse-analyze");
}

function aggregateKindOf(args: QueueArguments, format: LoadedFormat | undefined): AggregateKind | undefined {
  const kinds: readonly (AggregateKind | false)[] = [
    args.has("factory") && "factory",
    args.has("jobset") && "jobset",
    (args.has("autocluster") || format?.from === "AUTOCLUSTER") && "autocluster",
    (args.has("group-by") || format?.isUnique === true) && "unique",
  ];
  const [kind, other] = kinds.filter((candidate) => candidate !== false);
  if (other || (kind && (analyzes(args) || args.has("unmatchable") || args.has("batch"))))
    throw usageError(
      "-factory, -jobset, -autocluster, -group-by, -batch and an analysis exclude each other",
      "give one of them",
    );
  return kind;
}

async function choosePresenter(
  args: QueueArguments,
  session: Session,
  query: JobQuery,
  layout: Layout,
): Promise<Presenter> {
  if (!analyzes(args) && !args.has("unmatchable")) return presenterOf(args, session, query, layout);
  const { analysisPresenter, onlyUnmatchable } = await import("../queue/analysis/analyze.ts");
  return analyzes(args)
    ? analysisPresenter(args, session)
    : onlyUnmatchable(presenterOf(args, session, query, layout), args, session);
}
