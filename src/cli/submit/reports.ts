import { type AdRecord, fromField, printExpr } from "../../languages/classad/index.ts";
import type { ClusterDraft } from "../../languages/submit/index.ts";

// Workflow tools parse all of these, so they keep HTCondor's wording.

export function terseReport(clusters: readonly ClusterDraft[]): string {
  return clusters.map(({ id, jobs }) => `${id}.0 - ${id}.${jobs.length - 1}\n`).join("");
}

export function progressLine(heading: string, clusters: readonly ClusterDraft[]): string {
  return `${heading}${clusters.map(({ jobs }) => ".".repeat(jobs.length)).join("")}\n`;
}

export function totalsReport(verb: string, clusters: readonly ClusterDraft[]): string {
  return clusters.map(({ id, jobs }) => `${jobs.length} job(s) ${verb} to cluster ${id}.\n`).join("");
}

/** Each job's whole ad, in pieces, since together they may be too long for one string. */
export function* verboseReport(clusters: readonly ClusterDraft[]): Generator<string> {
  for (const { id, template, jobs } of clusters) {
    for (const [proc, job] of jobs.entries()) {
      const lines = linesOf({ ...template, ...job, ProcId: proc }, " = ").sort();
      yield `\n** Proc ${id}.${proc}:\n${lines.join("")}`;
    }
  }
}

/** The first job of each cluster in full, and how each later one differs from it. Blank lines separate the jobs. */
export function adsReport(clusters: readonly ClusterDraft[]): string {
  return clusters
    .flatMap(({ template, jobs }) =>
      jobs.map((job, proc) => linesOf({ ...(proc === 0 ? template : job), ProcId: proc }, "=")),
    )
    .map((lines) => `${lines.join("")}\n`)
    .join("");
}

function linesOf(record: AdRecord, equals: string): string[] {
  return Object.entries(record).map(([name, field]) => `${name}${equals}${printExpr(fromField(field))}\n`);
}
