// Late materialization from HTCondor's clients. A client sends the cluster's ad, the items, and a digest: the description
// without the commands that are the same for every job. Those are read back from the ad, since others depend on them.

import { getOrAdd } from "../base/collections.ts";
import { UserError } from "../base/errors.ts";
import { charactersIn } from "../core/queue/admission.ts";
import {
  type AdRecord,
  ClassAd,
  type Expr,
  exprField,
  type Field,
  fromField,
  printExpr,
} from "../languages/classad/index.ts";
import {
  type ClusterDraft,
  type Description,
  draftClusters,
  environmentOf,
  joinQuotedWords,
  readDescription,
  type Submitter,
} from "../languages/submit/index.ts";
import { USER } from "../protocol/limits.ts";

/** The name under which a digest finds the items that were sent ahead of it. */
export const ITEMS_FILE = "/items";
const MAX_JOBS = 2 ** 21;
const JOB_OVERHEAD_BYTES = 64;

export interface Factory {
  readonly cluster: number;
  readonly account: string;
  /** The cluster's ad, which is that of its first job. */
  readonly template: AdRecord;
  readonly digest: string;
  readonly items?: Uint8Array;
}

export interface FactoryJobs {
  readonly draft: ClusterDraft;
  readonly warnings: readonly string[];
}

/** A digest is the user's to write, so whoever runs one must bound its time and memory, and have only their rights. */
export type RunFactory = (factory: Factory) => Promise<FactoryJobs>;

/** The attributes whose commands affect others, each with the spellings of its command. */
const COMMANDS: Readonly<Record<string, readonly string[]>> = {
  Cmd: ["executable", "shell"],
  TransferExecutable: ["transfer_executable"],
  In: ["input", "stdin"],
  Out: ["output", "stdout"],
  Err: ["error", "stderr"],
  StreamIn: ["stream_input"],
  StreamOut: ["stream_output"],
  StreamErr: ["stream_error"],
  ShouldTransferFiles: ["should_transfer_files"],
  WhenToTransferOutput: ["when_to_transfer_output"],
  TransferInput: ["transfer_input_files", "TransferInputFiles"],
  TransferPlugins: ["transfer_plugins"],
  OutputDestination: ["output_destination"],
  DockerImage: ["docker_image"],
  ContainerImage: ["container_image"],
  TransferContainer: ["transfer_container"],
  MinHosts: ["machine_count", "MachineCount", "node_count", "NodeCount"],
  RequestMemory: ["request_memory"],
  RequestDisk: ["request_disk"],
  RequestGPUs: ["request_gpus"],
  RequireGPUs: ["require_gpus"],
  JobMaxRetries: ["max_retries"],
  JobSuccessExitCode: ["success_exit_code"],
  OnExitHold: ["on_exit_hold"],
  AcctGroup: ["accounting_group", "AccountingGroup", "nice_user"],
  AcctGroupUser: ["accounting_group_user"],
  DeferralTime: ["deferral_time"],
  DeferralWindow: ["deferral_window", "cron_window", "CronWindow"],
  DeferralPrepTime: ["deferral_prep_time", "cron_prep_time", "CronPrepTime"],
  UserLog: ["log"],
};
/** A client leaves these to the factory. */
const HOLD = ["JobStatus", "HoldReason", "HoldReasonCode"];
/** These join the user's clauses, which the digest may lack, with generated ones. */
const JOINED = [
  ["Requirements", "&&"],
  ["OnExitRemove", "||"],
] as const;

/** The digest reads no file and runs no command. `submitter` is who sent it, in any folder. */
export function expandFactory(factory: Factory, submitter: Submitter): FactoryJobs {
  const { cluster, template, digest, items } = factory;
  const refuse = (): never => {
    throw new UserError({ code: "no-host", problem: "a job factory cannot read files or run commands" });
  };
  const host = {
    read: (path: string): Uint8Array | undefined => (path === ITEMS_FILE ? items : refuse()),
    run: refuse,
    write: refuse,
  };
  const ad = ClassAd.fromRecord(template);
  const folder = /^FACTORY\.Iwd=(\/.*)$/im.exec(digest)?.[1] ?? ad.string("Iwd") ?? "/";
  const user = { ...submitter, folder, environment: {}, nowSeconds: ad.number("QDate") ?? submitter.nowSeconds };
  const text = {
    source: { file: "the job factory", text: digest },
    prepended: constantCommands(ad, digest, user),
    limit: { jobs: MAX_JOBS, name: "a job factory" },
  };
  const description = readDescription(text, user, host);
  const { clusters } = description;
  const options = { purpose: "preview", allowCrlfScript: true } as const;
  const [made] = clusters.length === 1 ? draftClusters(description, [cluster], user, options).clusters : [];
  if (!made) throw new UserError({ code: "bad-factory", problem: "a job factory must make one cluster" });
  const draft = overClientsAd(made, template);
  if (bytesIn(draft.jobs) > USER.maxHeldBytes) throw tooMuchMade();
  return { draft, warnings: lostRequirements(description, ad, digest) };
}

/** The commands that the client has taken out of the digest, as far as its ad shows them. */
function constantCommands(ad: ClassAd, digest: string, { account }: Submitter): string[] {
  const defined = new Set(digest.toLowerCase().match(/^[\w.]+(?=\s*@?=)/gm));
  const iwd = `${ad.string("Iwd")}/`;
  const textOf = (attribute: string): string | undefined => {
    const expr = ad.get(attribute);
    const text = expr && (ad.string(attribute) ?? printExpr(expr));
    if (attribute === "Cmd") return text ?? "/bin/sh";
    if (attribute === "ContainerImage") return ad.string("ContainerImageFullPath") ?? text;
    // Each job's initialdir has its own.
    if (attribute === "UserLog" && text?.startsWith(iwd)) return text.slice(iwd.length);
    return attribute === "AcctGroupUser" && text === account ? undefined : text;
  };
  return Object.entries(COMMANDS).flatMap(([attribute, names]) => {
    const text = [attribute, ...names].some((name) => defined.has(name.toLowerCase())) ? "" : textOf(attribute);
    // A macro with no value keeps a last backslash from joining the next line.
    return text && !text.includes("\n") ? `${names[0]} = ${text.replaceAll("$", "$(DOLLAR)")}$(KUNTUR_NOTHING)` : [];
  });
}

/** Keeps the client's ad for all that the jobs share, and for its part of what they do not. */
function overClientsAd({ id, template: first, jobs }: ClusterDraft, sent: AdRecord): ClusterDraft {
  const firstAd = ClassAd.fromRecord(first);
  const template = { ...sent, ...(firstAd.has("HoldReason") && firstAd.toRecord(HOLD)) };
  for (const [name, operator] of JOINED) rewrite(jobs, name, clauseSwapper(sent[name], first[name], operator));
  const firstOwn = environmentOf(firstAd);
  const inherited = [...environmentOf(ClassAd.fromRecord(sent))].filter(([name]) => !firstOwn.has(name));
  if (inherited.length > 0) {
    rewrite(jobs, "Environment", (field) => {
      const variables = new Map([...inherited, ...environmentOf(ClassAd.fromRecord({ Environment: field }))]);
      return joinQuotedWords([...variables.keys()].sort().map((name) => `${name}=${variables.get(name)}`));
    });
  }
  return { id, template, jobs };
}

function rewrite(jobs: readonly AdRecord[], name: string, change: (field: Field) => Field): void {
  for (const job of jobs) if (job[name] !== undefined) job[name] = change(job[name]);
}

/** Changes the client's expression as a job's differs from the first job's. */
function clauseSwapper(sent: Field | undefined, first: Field | undefined, operator: string): (own: Field) => Field {
  const clausesIn = (expr: Expr): string[] =>
    expr.kind === "logical" && expr.operator === operator ? expr.operands.flatMap(clausesIn) : [printExpr(expr)];
  const clausesOf = (field: Field | undefined): string[] =>
    field === undefined ? [] : clausesIn(fromField(field)).filter((clause) => clause !== "undefined");
  const [theirs, before] = [clausesOf(sent), clausesOf(first)];
  const known = new Map<string, Field>();
  return (own) =>
    getOrAdd(known, JSON.stringify(own), () => {
      const after = clausesOf(own);
      const kept = theirs.filter((clause) => after.includes(clause) || !before.includes(clause));
      const added = after.filter((clause) => !before.includes(clause));
      const gap = theirs.findIndex((clause) => !kept.includes(clause));
      return exprField(
        [...new Set(kept.toSpliced(gap < 0 ? kept.length : gap, 0, ...added))].join(` ${operator} `) || "undefined",
      );
    });
}

/** A client never sends `requirements` in a digest, so a queue variable in it has its first value for every job. */
function lostRequirements({ clusters }: Description, ad: ClassAd, digest: string): string[] {
  const { variables = [], rows = [] } = clusters[0]?.[0] ?? {};
  const requirements = ad.get("Requirements");
  const words = new Set(requirements && printExpr(requirements).match(/[\w.-]+/g));
  const commands = digest.toLowerCase().replace(/^queue\b.*/m, "");
  const lost = variables.find((name, index) => {
    const value = rows[0]?.values[index] ?? "";
    const varies = rows.some(({ values }) => values[index] !== value);
    return varies && words.has(value) && !commands.includes(`(${name.toLowerCase()}`);
  });
  if (lost === undefined) return [];
  const problem = `with late materialization, this client gives all jobs the first one's requirements, whatever their $(${lost})`;
  return [`${problem}; set MY.Wanted = "$(${lost})", and use MY.Wanted in the requirements`];
}

/** What a factory's jobs count for in their user's limit. */
export function bytesIn(jobs: readonly AdRecord[]): number {
  return jobs.reduce((sum, job) => sum + JOB_OVERHEAD_BYTES + charactersIn(job), 0);
}

export function tooMuchMade(): UserError {
  return new UserError({
    code: "bad-factory",
    problem: `the jobs that are being submitted come to over ${USER.maxHeldBytes / 2 ** 20} MiB`,
    cure: "submit fewer jobs at a time",
  });
}
