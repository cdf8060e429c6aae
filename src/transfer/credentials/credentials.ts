// The access point's side of jobs' credentials. It checks them at submission, and hands them to a run's machine at its
// start and whenever that asks again. They never pass through the manager. A user's own files are read with their rights.
import { resolve } from "node:path";
import type { Duplex } from "node:stream";
import { getOrAdd } from "../../base/collections.ts";
import { messageOf, UserError } from "../../base/errors.ts";
import type { Log } from "../../base/log.ts";
import { HoldCode } from "../../core/queue/outcome.ts";
import { type AdRecord, ClassAd } from "../../languages/classad/index.ts";
import type { Config } from "../../languages/config/index.ts";
import { decodeKeepingBytes } from "../../languages/text.ts";
import { ownUid } from "../../os/pool-account.ts";
import type { Account } from "../../os/system.ts";
import type { Answers, RequestOf, StoredToken } from "../../protocol/requests.ts";
import { converse } from "../conversation.ts";
import { forAccount } from "../for-account.ts";
import type { CheckedCredentials, CredentialService } from "../user-files.ts";
import { type AccessToken, accessTokenIn } from "./access-token.ts";
import { describeProxy, parseProxy } from "./proxy.ts";
import { credentialError, fileNameOf, type Grant, optionsFor, type TokenName, TokenStore } from "./token-store.ts";

const MAX_FILE_BYTES = 256 * 1024;
const MAX_SERVICES = 100;
/** A machine asks again when this share of what is left of a credential's life has passed. */
const RECHECK_SHARE = 1 / 4;
const MIN_RECHECK_SECONDS = 1;
/** How soon it asks for one that could not be had. */
const RETRY_SECONDS = 30;

type DescribedProxy = Required<AccessToken> & ReturnType<typeof describeProxy>;

export class Credentials implements CredentialService {
  private readonly tokens: TokenStore;

  constructor(
    private readonly config: () => Config,
    private readonly log: Log,
    private readonly accountOf: (owner: string) => Account,
  ) {
    this.tokens = new TokenStore(config, log);
  }

  async check(owner: string, template: AdRecord): Promise<CheckedCredentials> {
    const job = ClassAd.fromRecord(template);
    for (const name of tokensOf(job)) this.requireStored(owner, name, grantFor(job, name));
    // The files of a job that HTCondor's clients spool arrive later.
    return job.number("HoldReasonCode") === HoldCode.spoolingInput ? {} : this.checkFiles(owner, job);
  }

  async proxiesAfter(jobs: readonly AdRecord[], set: AdRecord): Promise<Record<string, AdRecord>> {
    const proxies: Record<string, AdRecord> = {};
    // A sweep's jobs have one proxy, or in the spool copies of one.
    const known = new Map<string, AdRecord>();
    const attributesOf = async (owner: string, path: string): Promise<AdRecord> => {
      const text = await this.read(owner, path, "proxy", RENEW_PROXY);
      return getOrAdd(known, `${owner} ${text}`, () => this.describe(owner, path, text).attributes);
    };
    for (const record of jobs) {
      const before = ClassAd.fromRecord(record);
      const path = pathIn(ClassAd.fromRecord(set, before), "x509userproxy");
      const id = `${before.number("ClusterId")}.${before.number("ProcId")}`;
      try {
        proxies[id] = path ? await attributesOf(before.string("Owner") ?? "", path) : {};
      } catch (error) {
        if (!(error instanceof UserError)) throw error;
        // If it is still so at the job's start, the hold says why.
        proxies[id] = {};
      }
    }
    return proxies;
  }

  private async checkFiles(owner: string, job: ClassAd): Promise<CheckedCredentials> {
    const [proxyPath, tokenPath] = [pathIn(job, "x509userproxy"), pathIn(job, "ScitokensFile")];
    if (tokenPath) await this.bearerToken(owner, tokenPath);
    if (!proxyPath) return {};
    const { attributes, doubt, expiresAtMs } = await this.proxy(owner, proxyPath);
    const leastSeconds = this.config().integer("CRED_MIN_TIME_LEFT");
    if (expiresAtMs < Date.now() + 1000 * leastSeconds)
      throw credentialError(`proxy lifetime too short: ${proxyPath} expires within ${leastSeconds} s`, RENEW_PROXY);
    return { attributes, warning: doubt && `the job's ad does not tell all about the proxy ${proxyPath}: ${doubt}` };
  }

  serve(owner: string, record: AdRecord, channel: Duplex, onProxy: (attributes: AdRecord) => void): Promise<void> {
    const job = ClassAd.fromRecord(record);
    const config = this.config();
    const delaysSeconds: number[] = [];
    const problems: string[] = [];
    const obtain = async (get: () => Promise<AccessToken>, knob: string): Promise<string | undefined> => {
      const usualSeconds = config.number(knob);
      const askAgain = (seconds: number): unknown =>
        usualSeconds > 0 && delaysSeconds.push(Math.min(usualSeconds, Math.max(MIN_RECHECK_SECONDS, seconds)));
      try {
        const { text, expiresAtMs = Number.POSITIVE_INFINITY } = await get();
        askAgain((RECHECK_SHARE * (expiresAtMs - Date.now())) / 1000);
        return text;
      } catch (error) {
        if (!(error instanceof UserError)) throw error;
        const { problem, cure } = error.complaint;
        problems.push(`${problem}.${cure ? ` To fix: ${cure}, and release the job.` : ""}`);
        askAgain(RETRY_SECONDS);
        return undefined;
      }
    };
    const readProxy = async (path: string): Promise<AccessToken> => {
      const proxy = await this.proxy(owner, path);
      onProxy(proxy.attributes);
      return proxy;
    };
    return converse(channel, async (peer) => {
      const [proxyPath, tokenPath] = [pathIn(job, "x509userproxy"), pathIn(job, "ScitokensFile")];
      const proxy = proxyPath && (await obtain(() => readProxy(proxyPath), "SHADOW_CHECKPROXY_INTERVAL"));
      const bearerToken = tokenPath && (await obtain(() => this.bearerToken(owner, tokenPath), REFRESH));
      const tokens: [string, string][] = [];
      for (const name of tokensOf(job)) {
        const text = await obtain(() => this.tokens.accessToken(owner, name), REFRESH);
        if (text !== undefined) tokens.push([`${fileNameOf(name)}.use`, text]);
      }
      const recheckSeconds = delaysSeconds.length > 0 ? Math.min(...delaysSeconds) : undefined;
      await peer.send({ kind: "credentials", proxy, bearerToken, tokens, recheckSeconds });
      const reason = `Job credentials are not available: ${problems[0]}`;
      await peer.conclude(
        problems.length > 0 ? { hold: { code: HoldCode.corruptedCredential, subcode: 0, reason } } : {},
      );
    });
  }

  async store(owner: string, request: RequestOf<"storeCredential">): Promise<Answers["storeCredential"]> {
    const { action, service, handle, text, isAccessToken = false, scopes, audience } = request;
    const name = service === undefined ? undefined : { service, handle };
    const grant = { ...(scopes && { scopes }), ...(audience && { audience }) };
    const before = this.tokens.list(owner, name);
    if (action === "query") return { tokens: before, differs: before.some((token) => differs(token, grant)) };
    if (action === "fetch" && !name) throw credentialError("the name of the token's service is needed");
    if (action === "fetch" && name) {
      const { text: accessToken } = await this.tokens.accessToken(owner, name);
      this.log.info({ owner, token: fileNameOf(name) }, "gave an access token to its owner");
      return { tokens: before, differs: false, accessToken };
    }
    if (action === "delete") await this.tokens.remove(owner, name);
    else if (name && text) await this.tokens.add(owner, name, text, grant, isAccessToken);
    else throw credentialError("a token and the name of its service are needed", "give -s SERVICE and -i FILE");
    this.log.info({ owner, action, token: name && fileNameOf(name) }, "changed a stored OAuth token");
    return { tokens: action === "delete" ? before : this.tokens.list(owner, name), differs: false };
  }

  private requireStored(owner: string, name: TokenName, grant: Grant): void {
    this.tokens.orderIfIssuedHere(owner, name, grant);
    const [stored] = this.tokens.list(owner, name);
    const { scopes, audience } = grant;
    const terms = `${scopes ? ` -S ${listOf(scopes)}` : ""}${audience ? ` -A ${audience}` : ""}`;
    const cure = `store it with condor_store_cred add-oauth ${optionsFor(name)}${terms} -i FILE`;
    if (!stored) throw credentialError(`no OAuth token for ${fileNameOf(name)} is stored`, cure);
    if (differs(stored, grant)) {
      const problem = `the stored token for ${stored.name} has other permissions or another resource than the job asks for`;
      throw credentialError(problem, `give the job's token a handle of its own, or ${cure}`);
    }
    if (stored.refreshTokenAtMs === undefined && stored.expiresAtMs && stored.expiresAtMs <= Date.now())
      throw credentialError(`the token for ${stored.name} has expired`, cure);
  }

  private async proxy(owner: string, path: string): Promise<DescribedProxy> {
    return this.describe(owner, path, await this.read(owner, path, "proxy", RENEW_PROXY));
  }

  private describe(owner: string, path: string, text: string): DescribedProxy {
    const proxy = parseProxy(text, path);
    const { expiresAtMs } = proxy;
    const nowMs = Date.now();
    if (expiresAtMs <= nowMs) throw credentialError(`proxy has expired: ${path}`, RENEW_PROXY);
    const config = this.config();
    // Whoever runs the access point could as well change its rules.
    const trust =
      this.accountOf(owner).uid === ownUid() && !config.boolean("KUNTUR_SHARE_POOL_ACCOUNT")
        ? undefined
        : { authorities: config.string("KUNTUR_X509_CERT_DIR"), vomsServers: config.string("KUNTUR_X509_VOMS_DIR") };
    const readsVoms = config.boolean("USE_VOMS_ATTRIBUTES");
    return { text, expiresAtMs, ...describeProxy(proxy, { trust, readsVoms, nowMs }) };
  }

  private async bearerToken(owner: string, path: string): Promise<AccessToken> {
    const cure = "write a new token to that file";
    const token = accessTokenIn(await this.read(owner, path, "token", cure));
    if (!token) throw credentialError(`${path} has no access token`, cure);
    if (token.expiresAtMs && token.expiresAtMs <= Date.now())
      throw credentialError(`the token in ${path} has expired`, cure);
    return token;
  }

  private async read(owner: string, path: string, what: string, cure: string): Promise<string> {
    const { size, base64 } = await forAccount(this.accountOf(owner))
      .sandbox.readPiece(path, { from: 0, mostBytes: MAX_FILE_BYTES })
      .catch((error: unknown) => {
        // Anything else is the helper's end, after which the machine asks again.
        const code = /^(E[A-Z]+):/.exec(messageOf(error))?.[1];
        throw code
          ? credentialError(`cannot read the ${what} ${path} (${code})`, "give its owner access to it")
          : error;
      });
    if (size === 0) throw credentialError(`the ${what} ${path} is missing or empty`, cure);
    if (size > MAX_FILE_BYTES) throw credentialError(`${path} is too large to be a ${what}`, cure);
    return decodeKeepingBytes(Buffer.from(base64, "base64"), path);
  }
}

const REFRESH = "SEC_CREDENTIAL_REFRESH";
const RENEW_PROXY = "make a new proxy there, as with voms-proxy-init";

function pathIn(job: ClassAd, attribute: string): string | undefined {
  const path = job.string(attribute)?.replaceAll("\0", "");
  return path ? resolve("/", job.string("Iwd")?.replaceAll("\0", "") ?? "", path) : undefined;
}

/** `OAuthServicesNeeded` lists `SERVICE` or `SERVICE*HANDLE`. */
function tokensOf(job: ClassAd): TokenName[] {
  const entries = job.string("OAuthServicesNeeded")?.match(/[^\s,]+/g) ?? [];
  return entries.slice(0, MAX_SERVICES).map((entry) => {
    const [service = "", handle] = entry.split("*");
    return { service, handle };
  });
}

function grantFor(job: ClassAd, name: TokenName): Grant {
  const asked = new URLSearchParams(job.string("KunturOAuthGrants"));
  const term = (word: string): string | undefined => asked.get(`${fileNameOf(name)}.${word}`) || undefined;
  return { scopes: term("permissions"), audience: term("resource") };
}

function listOf(text = ""): string {
  return (text.match(/[^\s,]+/g) ?? []).sort().join();
}

/** An access token that was stored as it is has what its issuer gave it. */
function differs(stored: StoredToken, { scopes, audience }: Grant): boolean {
  if (stored.refreshTokenAtMs === undefined) return false;
  const isOther = (asked?: string, had?: string): boolean => asked !== undefined && listOf(asked) !== listOf(had);
  return isOther(scopes, stored.scopes) || isOther(audience, stored.audience);
}
