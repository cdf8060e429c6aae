// What `condor_who` says of the jobs that run on a machine.
import type { Arguments } from "../../client/command.ts";
import { ClassAd } from "../../languages/classad/index.ts";
import { type AdColumn, numberColumn, tableListing } from "../listing/columns.ts";
import { allOf, satisfies } from "../listing/expressions.ts";
import type { Evaluation } from "../listing/fields.ts";
import { printListing } from "../listing/listing.ts";
import { addedColumnsOf, screenWidthOf, scriptListingOf } from "../listing/options.ts";
import { duration, printAdText, printable, readableSize, timestamp } from "../listing/text.ts";
import type { Target } from "./supervisors.ts";

type JobOf = (slot: ClassAd) => ClassAd | undefined;

/** What the tables of slots take from the jobs' ads. */
const JOB_ATTRIBUTES = ["Cmd", "Args", "Arguments", "ProjectName"];

const column = (heading: string, cell: (ad: ClassAd) => string | number | undefined, width?: number): AdColumn => ({
  heading,
  width,
  projection: undefined,
  cell: (ad) => String(cell(ad) ?? ""),
});
const text = (heading: string, attribute: string): AdColumn => column(heading, (ad) => ad.string(attribute));
const size = (heading: string, attribute: string, unit: number): AdColumn =>
  numberColumn(heading, attribute, (amount) => readableSize(amount * unit));
const beforeAt = (ad: ClassAd, attribute: string): string | undefined => ad.string(attribute)?.split("@")[0];

const PID = column("PID", (ad) => ad.number("JobPid"), 6);
const RUNTIME = numberColumn("  RUNTIME", "TotalJobRunTime", duration);

function programColumn(jobOf: JobOf): AdColumn {
  const words = (job?: ClassAd): string =>
    [job?.string("Cmd"), job?.string("Arguments") || job?.string("Args")].filter(Boolean).join(" ");
  return { ...column("PROGRAM", (ad) => words(jobOf(ad))), yields: "text" };
}

function columnsOf(args: Arguments, jobOf: JobOf): AdColumn[] {
  if (args.has("startd")) return [text("NAME", "Name"), text("ADDRESS", "MyAddress")];
  if (args.has("jobs")) {
    const memory = [size("MEMORY", "RequestMemory", 2 ** 20), size("MEM_USE", "MemoryUsage", 2 ** 20)];
    const slot = column("SLOT", (job) => beforeAt(job, "RemoteHost"));
    return [slot, text("USER", "User"), PID, ...memory, programColumn((job) => job)];
  }
  if (args.has("ospool")) {
    return [
      column("PROJECT", (slot) => slot.string("ProjectName") ?? jobOf(slot)?.string("ProjectName") ?? "_"),
      column("USER", (slot) => beforeAt(slot, "RemoteUser")),
      text("AP_HOSTNAME", "ClientMachine"),
      text("JOBID", "JobId"),
      RUNTIME,
      size("MEMORY", "Memory", 2 ** 20),
      size("DISK", "Disk", 1024),
      numberColumn("CPUs", "Cpus"),
      numberColumn("EFCY", "CpusUsage", (usage) => usage.toFixed(2)),
      PID,
      column("STARTER", (slot) => slot.number("StarterPid")),
    ];
  }
  const slot = column("SLOT", (ad) => beforeAt(ad, "Name")?.replace(/^slot/, ""));
  const job = { ...text("JOB", "JobId"), width: 6 };
  return [text("OWNER", "RemoteOwner"), text("CLIENT", "ClientMachine"), slot, job, RUNTIME, PID, programColumn(jobOf)];
}

/** With several agents, each table is headed by its agent's name. */
export async function printJobs(
  target: Target,
  args: Arguments,
  evaluation: Evaluation,
  isOneOfMany: boolean,
): Promise<void> {
  const isSelected = satisfies(allOf(args.values("constraint")), evaluation.environment);
  const script = scriptListingOf(args, evaluation, { ignoresJobIds: !args.has("jobs") });
  const jobAttributes = args.has("jobs") || args.has("snapshot") ? undefined : JOB_ATTRIBUTES;
  const answer = await target.ask({ kind: "inspect", daemon: "STARTD", jobAttributes });
  const [agent, ...ads] = answer?.ads?.map((record) => ClassAd.fromRecord(record)) ?? [];
  if (!agent) return;
  const jobs = ads.filter((ad) => ad.string("MyType") === "Job");
  const slots = ads.filter((ad) => ad.string("MyType") !== "Job");
  const isWhole = (["long", "json", "jsonl", "xml"] as const).some((name) => args.has(name));
  const own = args.has("startd") ? [agent] : args.has("jobs") ? jobs : slots.filter((ad) => isWhole || ad.has("JobId"));
  const shown = (args.has("snapshot") && script ? [agent, ...ads] : own)
    .filter(isSelected)
    .slice(0, args.integer("limit", 0) || undefined);
  if (script) return printListing(script, [shown]);
  const hasBanner = !args.has("startd") && (isOneOfMany || args.has("ospool"));
  if (shown.length === 0 && !hasBanner) return;
  printAdText(`\n${args.has("ospool") ? pilotLines(slots[0] ?? agent) : ""}`);
  if (hasBanner) printAdText(`Startd : ${printable(agent.string("Name") ?? "")} has ${shown.length} job(s) running:\n`);
  const jobOf: JobOf = (slot) => jobs.find((job) => job.string("RemoteHost") === slot.string("Name"));
  const columns = [...columnsOf(args, jobOf), ...addedColumnsOf(args, evaluation)];
  await printListing(tableListing(columns, { screenWidth: screenWidthOf(args), heading: "always" }), [shown]);
  printAdText("\n");
}

function pilotLines(slot: ClassAd): string {
  const lines = {
    "Batch System": slot.string("GLIDEIN_SiteWMS"),
    "Batch Job": slot.string("GLIDEIN_SiteWMS_JobId"),
    Birthdate: timestamp(slot.number("DaemonStartTime") ?? 0).replace(/^(\d+)\/(\d+)\/(\d+)/, "20$3-$1-$2"),
    "Temp Dir": slot.string("GLIDEIN_Tmp_Dir"),
  };
  return Object.entries(lines)
    .map(([label, value = ""]) => `${label.padEnd(12)} : ${printable(value)}\n`)
    .join("");
}
