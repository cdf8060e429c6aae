// What an access point answers as HTCondor's credd, which here keeps only OAuth tokens.
import { secondsOf } from "../base/clock.ts";
import { UserError } from "../base/errors.ts";
import { type AdRecord, ClassAd } from "../languages/classad/index.ts";
import type { QueueRequest, RequestOf, StoredToken } from "../protocol/requests.ts";
import type { CommandContext, Service } from "./service.ts";
import { malformed } from "./values.ts";

/** A mode is an action in its last two bits, a type of credential, and flags. */
const ACTIONS = ["add", "delete", "query"] as const;
const MODE = { action: 0x03, type: 0x2c, oauth: 0x28, legacy: 0x40 };
const RESULT = { success: 1, notFound: 5, pending: 6, notAllowed: 7, badArguments: 8, mismatch: 13 };
const MAX_TOKENS = 100;

export const CREDD: Service<QueueRequest> = {
  STORE_CRED: { level: "WRITE", serve: store },
  CREDD_CHECK_CREDS: { level: "WRITE", serve: check },
  CREDD_GET_TOKEN: { level: "WRITE", serve: fetchAccessToken },
};

function termsIn(ad: ClassAd): Pick<RequestOf<"storeCredential">, "service" | "handle" | "scopes" | "audience"> {
  const [service, handle, scopes, audience] = ["Service", "Handle", "Scopes", "Audience"].map(
    (name) => ad.string(name) || undefined,
  );
  return { service, handle, scopes, audience };
}

async function store({ channel, handler, log, opening }: CommandContext<QueueRequest>): Promise<void> {
  const message = await opening();
  const [user, _password, mode] = [message.string() || undefined, message.string(), message.integer()];
  if (mode & MODE.legacy) return channel.send(RESULT.notAllowed);
  const action = ACTIONS[mode & MODE.action];
  if (!action || (mode & MODE.type) !== MODE.oauth) return channel.send(RESULT.notAllowed, {});
  const text = message.block().toString();
  const ad = ClassAd.fromRecord(message.ad());
  const terms = { ...termsIn(ad), isAccessToken: ad.boolean("NeedRefresh") === false };
  try {
    const { tokens, differs } = await handler.call({ kind: "storeCredential", action, user, text, ...terms });
    if (action === "delete") return await channel.send(RESULT.success, {});
    const isPending = tokens.some(({ accessTokenAtMs }) => accessTokenAtMs === undefined);
    const found = differs ? RESULT.mismatch : isPending ? RESULT.pending : RESULT.success;
    await channel.send(tokens.length > 0 ? found : RESULT.notFound, timesOf(tokens, terms.service !== undefined));
  } catch (error) {
    if (!(error instanceof UserError)) throw error;
    // The protocol has no room for the reason.
    log.warn({ caller: handler.account, problem: error.complaint.problem }, "refused a request about an OAuth token");
    await channel.send(error.code === "permission-denied" ? RESULT.notAllowed : RESULT.badArguments, {});
  }
}

/** One token's times are named after it, and those of a list after their files. */
function timesOf(tokens: readonly StoredToken[], isOne: boolean): AdRecord {
  const times: AdRecord = {};
  for (const { name, refreshTokenAtMs, accessTokenAtMs } of tokens) {
    if (refreshTokenAtMs) times[isOne ? `Top${name}Time` : `${name}.top`] = secondsOf(refreshTokenAtMs);
    if (accessTokenAtMs) times[isOne ? name : `${name}.use`] = secondsOf(accessTokenAtMs);
  }
  return times;
}

/** Clients ask before they submit. The answer is empty if all the tokens are there, and otherwise shown as an error. */
async function check({ channel, handler, opening }: CommandContext<QueueRequest>): Promise<void> {
  const message = await opening();
  const count = message.integer();
  if (count > MAX_TOKENS) throw malformed(`it asks about over ${MAX_TOKENS} tokens`);
  for (let index = 0; index < count; index++) {
    const terms = termsIn(ClassAd.fromRecord(message.ad()));
    const { tokens, differs } = await handler.call({ kind: "storeCredential", action: "query", ...terms });
    if (tokens.length > 0 && !differs) continue;
    const problem = differs ? "The stored token has other permissions or another resource" : "No token is stored";
    const options = `-s ${terms.service}${terms.handle ? ` -H ${terms.handle}` : ""}`;
    return channel.send(`${problem}. Store one with condor_store_cred add-oauth ${options} -i FILE`);
  }
  await channel.send("");
}

/** A caller gets what their own jobs would, and never a refresh token. */
async function fetchAccessToken({ channel, handler, opening }: CommandContext<QueueRequest>): Promise<void> {
  const { service, handle } = termsIn(ClassAd.fromRecord((await opening()).ad()));
  try {
    if (!channel.isEncrypted) {
      const cure = "set SEC_CLIENT_ENCRYPTION = REQUIRED";
      throw new UserError({ code: "not-authenticated", problem: "a token is not sent in clear", cure });
    }
    const { accessToken = "" } = await handler.call({ kind: "storeCredential", action: "fetch", service, handle });
    await channel.send({ Token: accessToken });
  } catch (error) {
    if (error instanceof UserError) await channel.send({ ErrorString: error.message });
    throw error;
  }
}
