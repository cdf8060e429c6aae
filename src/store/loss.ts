import { UserError } from "../base/errors.ts";
import { STORE_LOST } from "../protocol/link.ts";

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
