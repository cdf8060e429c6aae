// For a job that no machine would take even if it were empty: how large the machines are, and an edit that would do.
import type { TimeBudget } from "../../base/clock.ts";
import { UserError } from "../../base/errors.ts";
import { shellWord } from "../../base/names.ts";
import { isInPartition, judge, takesUp } from "../../core/matching/eligibility.ts";
import { checkEdit } from "../../core/queue/admission.ts";
import { idOf, type Job, Status } from "../../core/queue/job.ts";
import { maskUrls, publicAd } from "../../core/queue/secrets.ts";
import { attributesFor, type Slot } from "../../core/slots/slot.ts";
import {
  type AdRecord,
  ClassAd,
  conjuncts,
  evaluate,
  exprField,
  fromField,
  isTrue,
  printExpr,
  withoutParentheses,
} from "../../languages/classad/index.ts";
import type { JobExplanation } from "../../protocol/explanations.ts";
import type { Context } from "../context.ts";
import type { PoolMachine } from "../machines/machines.ts";
import type { Parts } from "../parts.ts";

const MAX_COMMAND_CHARACTERS = 2000;
/** Each try lowers one request, or finds that none is left to lower. */
const MAX_TRIES = 8;
/** These say what the job cannot run without, so leaving one out would only make it fail. */
const NEEDS = /\b(Arch|OpSys|FileSystemDomain|Has(FileTransfer\w*|Container|Docker\w*|SIF|SandboxImage)|Request\w+)\b/i;

interface Edit {
  readonly set: AdRecord;
  /** The share of its requests that the job keeps, or a negative number if it gives up requirements. */
  readonly kept: number;
}

/** The machine with the most memory in one slot, and of those the most cores. */
export function largestOf(machines: readonly PoolMachine[]): JobExplanation["largest"] {
  let largest: JobExplanation["largest"];
  for (const { name, slots } of machines) {
    for (const { offer } of slots) {
      const { Cpus: cpus = 0, Memory: memoryMiB = 0, Disk: diskKiB = 0, GPUs: gpus = 0 } = offer.resources;
      if (!largest || (memoryMiB - largest.memoryMiB || cpus - largest.cpus) > 0)
        largest = { machine: name, cpus, memoryMiB, diskKiB, gpus };
    }
  }
  return largest;
}

/** The command for the smallest edit that lets some slot take the job, as the scheduler judges. */
export async function remedyFor(
  context: Context,
  { accessPoints }: Parts,
  job: Job,
  machines: readonly PoolMachine[],
  budget: TimeBudget,
): Promise<{ command: string; isSmaller: boolean; forSiblings?: string } | undefined> {
  const { rules } = accessPoints.named(job.cluster.accessPoint);
  const isAllowed = ({ set }: Edit): boolean => {
    try {
      if (rules) checkEdit(set, rules.edits, false);
      return !rules?.site.objectionToChange(job.ad, set);
    } catch (error) {
      if (error instanceof UserError) return false;
      throw error;
    }
  };
  let best: Edit | undefined;
  for (const { slots } of machines) {
    for (const slot of slots) {
      const edit = editFor(context, job.ad, slot);
      // It fits somewhere as it is, and only has to wait.
      if (edit && Object.keys(edit.set).length === 0) return undefined;
      if (edit && (!best || edit.kept > best.kept) && isAllowed(edit)) best = edit;
    }
    if (budget.isOver) await budget.next();
  }
  if (!best) return undefined;
  const words = Object.entries(best.set).map(([name, field]) => `${name} ${shellWord(printExpr(fromField(field)))}`);
  const command = `condor_qedit ${idOf(job)} ${words.join(" ")}`;
  // A command that is cut short, or has its secrets masked, would not work when it is pasted.
  const isIntact =
    command.length <= MAX_COMMAND_CHARACTERS && maskUrls(command) === command && !/\p{Cc}/u.test(command);
  if (!isIntact) return undefined;
  const isSmaller = best.kept >= 0;
  if (!isSmaller || (job.cluster.tally[Status.idle] ?? 0) < 2) return { command, isSmaller };
  const tooLarge = Object.entries(best.set).map(([name, field]) => `${name} > ${printExpr(fromField(field))}`);
  const constraint = shellWord([`JobStatus == ${Status.idle}`, ...tooLarge].join(" && "));
  return {
    command,
    isSmaller,
    forSiblings: `condor_qedit ${job.cluster.id} -constraint ${constraint} ${words.join(" ")}`,
  };
}

function editFor({ env, negotiators }: Context, job: ClassAd, slot: Slot): Edit | undefined {
  const set: AdRecord = {};
  let kept = 1;
  const empty = slot.emptied("empty").ad;
  for (const [resource, size] of Object.entries(slot.offer.resources)) {
    const { request } = attributesFor(resource);
    const wanted = job.number(request, empty, env) ?? 0;
    if (wanted <= size) continue;
    // A job that asks for a GPU is not helped by a machine with none.
    if (size < 1) return undefined;
    set[request] = Math.floor(size);
    kept *= size / wanted;
  }
  for (let tries = 0; tries < MAX_TRIES; tries++) {
    const edited = ClassAd.fromRecord(set, job);
    const verdict = judge(edited, slot, {}, env, "empty");
    if (verdict.kind === "fits") {
      const isServed = negotiators.all.some(
        ({ settings: { matching } }) => isInPartition(slot.ad, matching, env) && takesUp(edited, matching, env),
      );
      return isServed ? { set, kept: "Requirements" in set ? kept - 2 : kept } : undefined;
    }
    if (verdict.kind === "short") {
      // The slot rounds requests up.
      const { request } = attributesFor(verdict.resource);
      const asked = edited.number(request, empty, env) ?? 0;
      const step = 2 ** Math.floor(Math.log2(Math.max(1, verdict.wanted - verdict.free)) + tries);
      const lower = step * Math.floor((asked - 1) / step);
      if (lower < 1) return undefined;
      set[request] = lower;
    } else {
      const requirements = "Requirements" in set ? undefined : metRequirements(edited, empty, env);
      if (!requirements) return undefined;
      set.Requirements = exprField(requirements);
    }
  }
  return undefined;
}

function metRequirements(job: ClassAd, slot: ClassAd, env: Context["env"]): string | undefined {
  const whole = job.get("Requirements");
  const clauses = whole ? conjuncts(whole).map(withoutParentheses) : [];
  const shown = publicAd(job);
  const met = clauses.filter((clause) => isTrue(evaluate(clause, shown, slot, env)));
  const unmet = clauses.filter((clause) => !met.includes(clause));
  if (unmet.length === 0 || unmet.some((clause) => NEEDS.test(printExpr(clause)))) return undefined;
  return met.map((clause) => `(${printExpr(clause)})`).join(" && ") || "true";
}
