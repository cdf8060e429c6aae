// Users' OAuth tokens, in the files that HTCondor's credmons keep: in a folder for each user, `NAME.top` has what gets
// new tokens, and `NAME.use` what jobs get. A site's credmon can work on the same folder. It renews a token at half of
// its life, and this store only at two thirds, so the two do not both spend one refresh token.
import { mkdirSync, readdirSync, readFileSync, rmSync, statSync } from "node:fs";
import { dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Turns } from "../../base/collections.ts";
import { attempt, messageOf, systemCodeOf, UserError } from "../../base/errors.ts";
import type { Log } from "../../base/log.ts";
import type { Config } from "../../languages/config/index.ts";
import { replaceDurably } from "../../os/durable-file.ts";
import type { StoredToken } from "../../protocol/requests.ts";
import { isSafeForSecrets } from "../urls/url.ts";
import { type AccessToken, accessTokenIn, type Fields, fieldsOf } from "./access-token.ts";

const NAME = /^\w[\w.$-]{0,199}$/;
const RENEWAL_SHARE = 2 / 3;
/** For a token of which neither the issuer nor the token itself tells. */
const ASSUMED_LIFE_MS = 600_000;
const ISSUER_TIMEOUT_MS = 10_000;
/** A sweep's jobs must not all ask an issuer that has just failed. */
const FAILURE_PAUSE_MS = 5000;
const CREDMON_POLL_MS = 100;

/** Which of a user's tokens is meant. */
export interface TokenName {
  readonly service: string;
  readonly handle?: string;
}

export interface Grant {
  readonly scopes?: string;
  readonly audience?: string;
}

interface Issuer {
  readonly url: string;
  readonly clientId?: string;
  readonly secret?: string;
}

export function fileNameOf({ service, handle }: TokenName): string {
  return handle ? `${service}_${handle}` : service;
}

export function optionsFor({ service, handle }: TokenName): string {
  return `-s ${service}${handle ? ` -H ${handle}` : ""}`;
}

export class TokenStore {
  /** One change of a token at a time, since an issuer may take each refresh token only once. */
  private readonly turns = new Turns(1);
  private readonly failures = new Map<string, { readonly atMs: number; readonly error: unknown }>();

  constructor(
    private readonly config: () => Config,
    private readonly log: Log,
  ) {}

  /** If the issuer refuses a refresh token, what was stored before stays. */
  async add(owner: string, name: TokenName, given: string, grant: Grant, isAccessToken: boolean): Promise<void> {
    const stem = this.stemOf(owner, name);
    return this.turns.take(stem, async () => {
      const text = given.replace(/^\uFEFF|\r/g, "");
      const fields = fieldsOf(text);
      const issuer = isAccessToken ? undefined : this.issuerOf(name, stem);
      const isBare = !fields && /^\S+$/.test(text.trim());
      const refreshToken = issuer && isBare ? text.trim() : fields?.refresh_token;
      const top = { ...fields, refresh_token: refreshToken, ...grant };
      this.failures.delete(stem);
      if (issuer && refreshToken) return this.exchange(stem, name, issuer, top);
      const token = accessTokenIn(text);
      const isForCredmon = !isAccessToken && Boolean(refreshToken || fields?.vault_token);
      if (!token && !isForCredmon) {
        const problem = isAccessToken
          ? "the file has no access token"
          : `the file has no access token, and no refresh token that this access point can use for ${name.service}`;
        throw credentialError(problem, "give a file with one token, or with the JSON that the issuer sent");
      }
      if (fields?.vault_url) this.requireTrustedVault(fields.vault_url);
      writeOrRemove(`${stem}.top`, isForCredmon ? `${JSON.stringify(top)}\n` : undefined);
      writeOrRemove(`${stem}.use`, token?.text);
    });
  }

  /** A credmon that issues tokens itself makes one for each `.top` file, so users have nothing to store. */
  orderIfIssuedHere(owner: string, name: TokenName, grant: Grant): void {
    const config = this.config();
    const services = ["LOCAL_CREDMON_PROVIDER_NAMES", "LOCAL_CREDMON_PROVIDER_NAME"].flatMap((knob) =>
      config.list(knob),
    );
    if (services.includes(name.service) && this.list(owner, name).length === 0)
      writeOrRemove(`${this.stemOf(owner, name)}.top`, `${JSON.stringify(grant)}\n`);
  }

  async remove(owner: string, name?: TokenName): Promise<void> {
    for (const service of name ? [fileNameOf(name)] : this.namesOf(owner)) {
      const stem = this.stemOf(owner, { service });
      await this.turns.take(stem, async () => {
        for (const kind of ["top", "use", "meta"]) rmSync(`${stem}.${kind}`, { force: true });
      });
    }
  }

  list(owner: string, name?: TokenName): StoredToken[] {
    return (name ? [fileNameOf(name)] : this.namesOf(owner)).flatMap((service): StoredToken[] => {
      const stem = this.stemOf(owner, { service });
      const [top, use] = [read(`${stem}.top`), read(`${stem}.use`)];
      if (!top && !use) return [];
      const { scopes, audience } = fieldsOf(top?.text) ?? {};
      const expiresAtMs = use && accessTokenIn(use.text, use.atMs)?.expiresAtMs;
      const grant = { scopes: scopes?.toString(), audience: audience?.toString() };
      return [{ name: service, refreshTokenAtMs: top?.atMs, accessTokenAtMs: use?.atMs, expiresAtMs, ...grant }];
    });
  }

  /** Gets a new one if that is due. While the issuer fails, the last one serves until it expires. */
  async accessToken(owner: string, name: TokenName): Promise<AccessToken> {
    const stem = this.stemOf(owner, name);
    const stored = (): (AccessToken & { readonly renewAtMs: number }) | undefined => {
      const use = read(`${stem}.use`);
      const token = use && accessTokenIn(use.text, use.atMs);
      const lifeMs = use && token?.expiresAtMs ? token.expiresAtMs - use.atMs : ASSUMED_LIFE_MS;
      return token && { ...token, renewAtMs: use.atMs + RENEWAL_SHARE * lifeMs };
    };
    return this.turns.take(stem, async () => {
      const failure = (stored()?.renewAtMs ?? 0) <= Date.now() ? await this.renew(owner, name, stem) : undefined;
      const token = stored();
      if (token && (token.expiresAtMs ?? Number.POSITIVE_INFINITY) > Date.now()) return token;
      const problem = `the token for ${fileNameOf(name)} ${token ? "has expired" : "is not stored"}`;
      throw (
        failure ?? credentialError(problem, `store one with condor_store_cred add-oauth ${optionsFor(name)} -i FILE`)
      );
    });
  }

  /** Gives the error, if it fails. */
  private async renew(owner: string, name: TokenName, stem: string): Promise<unknown> {
    const last = this.failures.get(stem);
    if (last && performance.now() - last.atMs < FAILURE_PAUSE_MS) return last.error;
    try {
      this.orderIfIssuedHere(owner, name, {});
      const topText = read(`${stem}.top`)?.text;
      const top = fieldsOf(topText);
      const issuer = top?.refresh_token ? this.issuerOf(name, stem) : undefined;
      if (top && issuer) await this.exchange(stem, name, issuer, top);
      else if (topText !== undefined) await this.awaitCredmon(name, stem);
      this.failures.delete(stem);
      return undefined;
    } catch (error) {
      this.log.warn({ owner, token: fileNameOf(name), problem: messageOf(error) }, "cannot renew an OAuth token");
      this.failures.set(stem, { atMs: performance.now(), error });
      return error;
    }
  }

  /** For the first token. SIGHUP makes a credmon look at once, and a stale file may name another process. */
  private async awaitCredmon(name: TokenName, stem: string): Promise<void> {
    if (read(`${stem}.use`)) return;
    const pid = Number(read(join(dirname(stem), "../pid"))?.text);
    if (attempt(() => readFileSync(`/proc/${pid}/cmdline`, "utf8"))?.includes("credmon"))
      attempt(() => process.kill(pid, "SIGHUP"));
    const endMs = performance.now() + 1000 * this.config().number("CREDD_POLLING_TIMEOUT");
    while (!read(`${stem}.use`)) {
      if (performance.now() >= endMs) {
        const cure = `ask the administrator to run a credmon, or to set ${name.service.toUpperCase()}_TOKEN_URL`;
        throw credentialError(`no credmon has made an access token for ${fileNameOf(name)}`, cure);
      }
      await sleep(CREDMON_POLL_MS);
    }
  }

  /** A credmon calls whatever server the token names. */
  private requireTrustedVault(url: string): void {
    const hosts = this.config().list("TRUSTED_VAULT_HOSTS");
    const host = URL.canParse(url) ? new URL(url).hostname : "";
    if (hosts.length > 0 && !hosts.some((trusted) => trusted.toLowerCase() === host))
      throw credentialError("the token's Vault server is not in TRUSTED_VAULT_HOSTS", `use ${hosts.join(" or ")}`);
  }

  private async exchange(stem: string, name: TokenName, issuer: Issuer, top: Fields): Promise<void> {
    const { refresh_token: next = top.refresh_token, ...answer } = await askIssuer(issuer, name, top);
    // The old refresh token may be spent, so the new one is saved first.
    writeOrRemove(`${stem}.top`, `${JSON.stringify({ ...top, access_token: undefined, refresh_token: next })}\n`);
    writeOrRemove(`${stem}.use`, `${JSON.stringify(answer)}\n`);
  }

  /** Never from what a user has stored. Only the site's own web service writes `.meta` files. */
  private issuerOf({ service }: TokenName, stem: string): Issuer | undefined {
    const config = this.config();
    const url = config.get(`${service}_TOKEN_URL`);
    if (url) {
      const secretFile = config.get(`${service}_CLIENT_SECRET_FILE`);
      const secret = secretFile ? attempt(() => readFileSync(secretFile, "utf8").trim()) : undefined;
      if (secretFile && secret === undefined)
        throw credentialError(`cannot read ${service.toUpperCase()}_CLIENT_SECRET_FILE`, "tell the administrator");
      return { url, clientId: config.get(`${service}_CLIENT_ID`), secret };
    }
    const meta = fieldsOf(read(`${stem}.meta`)?.text);
    return meta?.token_url ? { url: meta.token_url, clientId: meta.client_id, secret: meta.client_secret } : undefined;
  }

  private namesOf(owner: string): string[] {
    const files = attempt(() => readdirSync(this.folderOf(owner))) ?? [];
    const names = files.flatMap((file) => /^(.+)\.(?:top|use)$/.exec(file)?.[1] ?? []);
    return [...new Set(names)].filter((name) => NAME.test(name)).sort();
  }

  private folderOf(owner: string): string {
    return join(this.config().string("SEC_CREDENTIAL_DIRECTORY_OAUTH"), checked(owner));
  }

  private stemOf(owner: string, name: TokenName): string {
    return join(this.folderOf(owner), checked(fileNameOf(name)));
  }
}

function checked(name: string): string {
  if (NAME.test(name)) return name;
  const problem = `${JSON.stringify(name.slice(0, 80))} cannot name a token or its owner`;
  throw credentialError(problem, "use letters, digits, dots, hyphens and underscores");
}

export function credentialError(problem: string, cure?: string): UserError {
  return new UserError({ code: "bad-credential", problem, cure });
}

function read(path: string): { text: string; atMs: number } | undefined {
  const stats = statSync(path, { throwIfNoEntry: false });
  return stats && { text: readFileSync(path, "utf8"), atMs: stats.mtimeMs };
}

function writeOrRemove(path: string, text: string | undefined): void {
  try {
    mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
    if (text === undefined) rmSync(path, { force: true });
    else replaceDurably(path, text, 0o600);
  } catch (error) {
    const cure = "ask the administrator to check SEC_CREDENTIAL_DIRECTORY_OAUTH";
    throw credentialError(`the access point cannot store the token (${systemCodeOf(error)})`, cure);
  }
}

/** The refresh grant of RFC 6749. Of a refusal only the code is told, since its text may quote the token. */
async function askIssuer({ url, clientId, secret }: Issuer, name: TokenName, top: Fields): Promise<Fields> {
  const issuer = `the issuer of ${name.service}`;
  if (!URL.canParse(url) || !isSafeForSecrets(new URL(url)))
    throw credentialError(
      `${issuer} has no https URL`,
      `ask the administrator to mend ${name.service.toUpperCase()}_TOKEN_URL`,
    );
  const form = new URLSearchParams({ grant_type: "refresh_token", refresh_token: top.refresh_token ?? "" });
  if (top.scopes?.length) form.set("scope", top.scopes.toString().replaceAll(",", " "));
  if (top.audience?.length) form.set("audience", top.audience.toString());
  if (clientId) form.set("client_id", clientId);
  if (secret) form.set("client_secret", secret);
  let status: number;
  let answer: Fields | undefined;
  try {
    const signal = AbortSignal.timeout(ISSUER_TIMEOUT_MS);
    const headers = { accept: "application/json" };
    const response = await fetch(url, { method: "POST", body: form, headers, redirect: "manual", signal });
    [status, answer] = [response.status, fieldsOf(await response.text())];
  } catch (error) {
    const cause = error instanceof Error && error.cause ? error.cause : error;
    throw credentialError(`${issuer} cannot be reached: ${messageOf(cause)}`, "try again later");
  }
  if (status === 200 && answer?.access_token) return answer;
  const code = /^[a-z_]{1,40}$/.test(answer?.error ?? "") ? ` ${answer?.error}` : "";
  const cure = `get a new refresh token, and store it with condor_store_cred add-oauth ${optionsFor(name)} -i FILE`;
  throw credentialError(`${issuer} gave no token (${status}${code})`, status >= 500 ? "try again later" : cure);
}
