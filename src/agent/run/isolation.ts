// What a machine's slots say about keeping jobs apart. Their Requirements carry it, so that `kuntur why` can name it.
import type { Log } from "../../base/log.ts";
import type { SlotOffer } from "../../core/slots/slot.ts";
import {
  type AdRecord,
  type ClassAd,
  exprField,
  fromField,
  printExpr,
  printValue,
} from "../../languages/classad/index.ts";
import { ownAccount } from "../../os/pool-account.ts";
import { mountsProblem } from "./confinement.ts";
import type { Settings } from "./settings.ts";

/** A container's runtime mounts such folders by itself. */
const NEEDS_NO_MOUNTS =
  "(TARGET.MountUnderScratch =?= undefined || HasPrivateMounts || TARGET.ContainerImage =!= undefined || TARGET.DockerImage =!= undefined)";

/** Logs what the machine cannot do, and gives the attributes for each of its slots. */
export function describeIsolation(
  { sharesAccount }: Settings,
  offers: readonly SlotOffer[],
  log: Log,
): (slot: ClassAd) => AdRecord {
  const { uid, name } = ownAccount();
  const problem = mountsProblem();
  const isOwnerOnly = uid !== 0 && !sharesAccount;
  if (problem)
    log[uid === 0 ? "warn" : "info"]({ why: problem }, "jobs share the machine's /tmp, /var/tmp and /dev/shm");
  if (isOwnerOnly) {
    log.info({ account: name }, "not root, and KUNTUR_SHARE_POOL_ACCOUNT is false, so only this account's jobs run");
  }
  if (!problem) return () => ({ HasPrivateMounts: true });
  const clauses = [...(isOwnerOnly ? [`TARGET.Owner =?= ${printValue(name)}`] : []), NEEDS_NO_MOUNTS];
  // A slot's ad has what was published last, so the clauses are added to what it offers.
  const described = offers.map(({ id, ad }): [number, AdRecord] => {
    const requirements = exprField([`(${printExpr(fromField(ad.Requirements ?? true))})`, ...clauses].join(" && "));
    return [id, { HasPrivateMounts: false, PrivateMountsOfflineReason: problem, Requirements: requirements }];
  });
  const bySlot = new Map(described);
  return (slot) => bySlot.get(slot.number("SlotID") ?? 0) ?? {};
}
