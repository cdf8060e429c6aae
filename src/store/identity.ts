import { createHash } from "node:crypto";
import { UserError } from "../base/errors.ts";
import { STORE_LOST } from "../protocol/link.ts";
import type { Change, Store } from "./store.ts";

/** Which store this is, and how far it has come. A counter that is missing or damaged is absent. */
export interface StoreState {
  id?: string;
  epoch?: number;
  cluster?: number;
  /** A manager has worked with it. */
  isUsed: boolean;
  /** The certificate of its authority. */
  authority?: string;
}

export function isCount(value: unknown): value is number {
  return Number.isSafeInteger(value) && Number(value) >= 0;
}

export function idIn(body: unknown): string | undefined {
  const id: unknown = Reflect.get(Object(body), "id");
  return typeof id === "string" && /^[\w-]+$/.test(id) ? id : undefined;
}

export function certificateIn(body: unknown): string | undefined {
  const certificate: unknown = Reflect.get(Object(body), "certificate");
  return typeof certificate === "string" ? certificate : undefined;
}

export async function stateOf(store: Store, name: string): Promise<StoreState> {
  const state: StoreState = { isUsed: false };
  for (const table of ["identity", "counters", "secrets"] as const)
    await store.scan(table, (key, body) => noteRow(state, { table, key, body } as Change, name));
  return state;
}

export function noteRow(state: StoreState, { table, key: [key], body }: Change, name: string): void {
  if (table === "identity") {
    state.id = idIn(body);
    if (!state.id) throw storeLost(`the store ${name} is damaged: its identity cannot be read`);
  } else if (table === "counters") {
    state.isUsed = true;
    if (isCount(body) && (key === "epoch" || key === "cluster")) state[key] = body;
  } else if (table === "secrets") state.authority = certificateIn(body);
}

/**
 * The identity of a store from release 0.1.0, which had none. It follows from the pool's authority or, in a pool of one
 * machine, from the manager's address, so that the store and each of its backups get the same.
 */
export function derivedId(authorityOrAddress: string): string {
  return createHash("sha256").update(authorityOrAddress).digest("hex").slice(0, 16);
}

const RESTORE = "run `kuntur restore --force FILE` on the manager's machine, with the latest backup";
const BEGIN_AFRESH =
  "To begin with an empty pool instead, move away what is left of the store and run `kuntur forget-store`";

/** The store is gone, damaged, or not the one that it was. Trying again cannot help. */
export function storeLost(problem: string, cure: string = RESTORE): UserError {
  return new UserError({ code: STORE_LOST, problem, cure: `${cure}. ${BEGIN_AFRESH}` });
}

export function isStoreLoss(error: unknown): error is UserError {
  return error instanceof UserError && error.code === STORE_LOST;
}
