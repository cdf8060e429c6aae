import { UserError } from "../base/errors.ts";
import type { ClassAd } from "../languages/classad/index.ts";
import type { Config } from "../languages/config/index.ts";
import type { Level } from "../protocol/authorization.ts";
import type { Method } from "./authentication.ts";

/** How a connection is to be secured. One that is to be refused is secured as far as it can be, to hear why. */
export interface Terms {
  readonly method?: Method;
  readonly encrypts: boolean;
  readonly refusal?: UserError;
}

/** Weighs the client's offer against the site's `SEC_*` knobs. Kuntur authenticates and encrypts wherever it can. */
export function termsFor(offer: ClassAd, level: Level, config: Config, isThisMachine: boolean): Terms {
  const site = (feature: string): string =>
    (config.get(`SEC_${level}_${feature}`) ?? config.string(`SEC_DEFAULT_${feature}`)).toUpperCase();
  const client = (feature: string): string => offer.string(feature)?.toUpperCase() ?? "NEVER";
  const offered = client("Authentication") === "NEVER" ? [] : wordsOf(client("AuthMethods"));
  const encrypts =
    offer.has("ECDHPublicKey") &&
    wordsOf(client("CryptoMethods")).includes("AES") &&
    (client("Encryption") !== "NEVER" || client("Integrity") !== "NEVER");

  if (!encrypts && [site("ENCRYPTION"), site("INTEGRITY")].includes("REQUIRED"))
    return {
      encrypts,
      refusal: refusal("the pool requires encryption", "let the client use AES, as HTCondor 9 and later do"),
    };
  if (isThisMachine && offered.includes("FS")) return { method: "FS", encrypts };
  const mayBeAnonymous = offered.includes("ANONYMOUS") && wordsOf(site("AUTHENTICATION_METHODS")).includes("ANONYMOUS");
  if (level === "READ" && mayBeAnonymous) return { method: "ANONYMOUS", encrypts };
  if (level === "READ" && site("AUTHENTICATION") !== "REQUIRED") return { encrypts };
  const cause = isThisMachine
    ? `the client offers ${offered.join(", ") || "no way"} to authenticate, and of HTCondor's methods Kuntur takes only FS, not IDTOKENS`
    : "Kuntur can authenticate HTCondor's clients only on its own machine, by FS, and does not take IDTOKENS";
  const cure = isThisMachine
    ? "add FS to SEC_CLIENT_AUTHENTICATION_METHODS"
    : "run the client there, or use Kuntur's commands with a token from `kuntur token create`";
  return { encrypts, refusal: refusal(cause, cure) };
}

function wordsOf(list: string): string[] {
  return list.match(/\w+/g) ?? [];
}

function refusal(problem: string, cure: string): UserError {
  return new UserError({ code: "not-authenticated", problem, cure });
}
