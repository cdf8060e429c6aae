import { timingSafeEqual } from "node:crypto";
import { UserError } from "../base/errors.ts";
import { MAX_CLAIMS_LENGTH, managersProofOf, tokenKeyOf } from "../protocol/id-token.ts";
import { greet, isLocal, PROTOCOL_VERSION } from "../protocol/link.ts";
import { formatToken } from "../protocol/token.ts";
import type { Held, Holdings } from "./id-token-files.ts";
import { dialLeader } from "./tls-dial.ts";
import type { TokenSource } from "./token-files.ts";

/** Within what a manager reads from an unauthenticated caller. */
const MAX_BYTES_ASKED = 12_000;
const ANSWER_TIMEOUT_MS = 15_000;

/**
 * Turns IDTOKENS and keys into tokens of Kuntur's: those for which the manager proves that it knows the secret. Until then
 * it is sent only their claims. Throws if there are files, but none is of use.
 */
export async function exchangeForTokens(
  { held, problems }: Holdings,
  managers: readonly string[],
): Promise<TokenSource[]> {
  const tokens = new Map<string, TokenSource>();
  const causes = [...problems];
  for (const batch of batchesOf(held.filter(({ claims }) => claims.length <= MAX_CLAIMS_LENGTH))) {
    const link = await dialLeader(managers, { authority: null });
    const timer = setTimeout(() => link.socket.destroy(new Error("no answer")), ANSWER_TIMEOUT_MS);
    const claims = batch.map((each) => each.claims);
    const welcome = await greet(link, { protocol: PROTOCOL_VERSION, role: "newcomer", claims }).finally(() => {
      clearTimeout(timer);
      link.close();
    });
    const authority = String(welcome.authority);
    const binding = isLocal(link.peer) ? "" : link.peer.binding;
    for (const [at, credential] of batch.entries()) {
      const { proof = "", problem } = welcome.proofs?.[at] ?? {};
      if (isSame(String(proof), managersProofOf(credential.secret, binding, authority))) {
        const text = formatToken({ key: tokenKeyOf(credential), authority });
        if (!tokens.has(text)) tokens.set(text, [text, credential.path, credential.claims]);
      } else {
        const cause = problem ?? "what answers has another key, or is not the pool's manager";
        causes.push(`${credential.path}: ${String(cause).replace(/\p{C}/gu, " ").slice(0, 300)}`);
      }
    }
  }
  if (tokens.size > 0 || causes.length === 0) return [...tokens.values()];
  throw new UserError({
    code: "bad-token",
    problem: `no IDTOKEN or key here ${held.length > 0 ? "is of this pool" : "can be used"}: ${[...new Set(causes)].join("; ")}`,
    cure:
      held.length > 0
        ? "check COLLECTOR_HOST, and that the manager has the old pool's TRUST_DOMAIN and signing keys"
        : undefined,
  });
}

function isSame(given: string, expected: string): boolean {
  const [a, b] = [Buffer.from(given), Buffer.from(expected)];
  return a.length === b.length && timingSafeEqual(a, b);
}

function batchesOf(held: readonly Held[]): Held[][] {
  const batches: Held[][] = [];
  let bytes = Number.POSITIVE_INFINITY;
  for (const each of held) {
    const size = Math.max(each.claims.length, MAX_BYTES_ASKED / 32);
    bytes += size;
    if (bytes > MAX_BYTES_ASKED) {
      batches.push([]);
      bytes = size;
    }
    batches.at(-1)?.push(each);
  }
  return batches;
}
