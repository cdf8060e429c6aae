import type { Complaint } from "../../base/errors.ts";

/** Keeps the first warning of each kind for each line, however many jobs give rise to it. */
export class Warnings {
  readonly #byCause = new Map<string, Complaint>();

  add(complaint: Complaint | undefined): void {
    if (!complaint) return;
    const cause = `${complaint.code} ${complaint.at?.file}:${complaint.at?.line}`;
    if (!this.#byCause.has(cause)) this.#byCause.set(cause, complaint);
  }

  list(): Complaint[] {
    return [...this.#byCause.values()];
  }
}
