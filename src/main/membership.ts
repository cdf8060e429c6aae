import { dirname } from "node:path";
import { messageOf, UserError } from "../base/errors.ts";
import type { Log } from "../base/log.ts";
import { MAX_COSPONSORS, type Scope } from "../core/tokens.ts";
import type { Config } from "../languages/config/index.ts";
import { exchangeForTokens } from "../net/id-token-dial.ts";
import { machineSecretsOf } from "../net/id-token-files.ts";
import { dialAsRole, dialManagerWith, runsHere } from "../net/reach.ts";
import { hasJoined, readMachineToken, type TokenSource } from "../net/token-files.ts";
import { replaceDurably } from "../os/durable-file.ts";
import { ensureFolder } from "../os/folders.ts";
import { storeMemoryOf } from "../os/store-memory.ts";
import { ownManagerOf } from "../protocol/addresses.ts";
import { cosponsorsBindingOf } from "../protocol/id-token.ts";
import { exchange, greet, type Link, PROTOCOL_VERSION, type Welcome } from "../protocol/link.ts";
import type { Answers } from "../protocol/requests.ts";
import { formatToken, parseToken, TokenKey } from "../protocol/token.ts";

/** The manager audits each attempt. */
const PAUSE_AFTER_REFUSAL_MS = { min: 2000, max: 60_000 };
const ANSWER_TIMEOUT_MS = 30_000;
const MENDED_BY_JOINING: ReadonlySet<string> = new Set(["token-ended", "bad-token", "wrong-machine"]);

/**
 * The supervisor's care of its machine's token, which the roles only read. It joins the pool with HTCondor's pool password
 * or an IDTOKEN whenever it has no token that works, and follows the pool's authority through a rotation.
 */
export class Membership {
  private isStale = false;
  private hasAskedForMore = false;
  private lastWarning = "";
  private pauseMs = PAUSE_AFTER_REFUSAL_MS.min;
  private refusal: { readonly error: UserError; readonly untilMs: number } | undefined;

  constructor(
    private readonly config: () => Config,
    private readonly managers: readonly string[],
    private readonly log: Log,
  ) {}

  async dial(): Promise<Link<unknown>> {
    if (this.isStale) {
      this.isStale = false;
      await this.join().catch((error: unknown) => this.warn(error));
    }
    try {
      return await dialAsRole(this.config(), this.managers);
    } catch (error) {
      const both = (cause: unknown): never => {
        throw cause instanceof UserError ? cause : new Error(`${messageOf(cause)}, so ${messageOf(error)}`);
      };
      if (hasJoined(this.config()) || !(await this.join().catch(both))) throw error;
      return dialAsRole(this.config(), this.managers);
    }
  }

  failed(error: unknown): void {
    if (!(error instanceof UserError) || !hasJoined(this.config())) return;
    // A machine that remembers a store must not follow a manager that has lost it.
    const isFree = error.code === "untrusted-daemon" && storeMemoryOf(this.config()).recall().length === 0;
    this.isStale = isFree || MENDED_BY_JOINING.has(error.code);
  }

  welcomed({ authority, scopes }: Welcome): void {
    if (authority === undefined) return;
    try {
      const token = parseToken(...readMachineToken(this.config()));
      const renewed = formatToken({ ...token, authority });
      if (renewed !== formatToken(token)) {
        this.keep(renewed);
        this.log.info({}, "the pool has a new authority, and this machine trusts only that");
      }
    } catch (error) {
      this.log.warn(
        { problem: messageOf(error) },
        "cannot save the pool's new authority, so the old one stays trusted",
      );
    }
    if (this.hasAskedForMore || this.wanted().every((scope) => scopes?.includes(scope))) return;
    this.hasAskedForMore = true;
    this.join().catch((error: unknown) => this.warn(error));
  }

  private wanted(): Scope[] {
    const daemons = ["MASTER", ...["STARTD", "SCHEDD"].filter((daemon) => runsHere(this.config(), daemon))];
    return daemons.map((daemon) => `ADVERTISE_${daemon}` as Scope);
  }

  /** False if the machine has nothing to join with. */
  private async join(): Promise<boolean> {
    if (this.refusal && performance.now() < this.refusal.untilMs) throw this.refusal.error;
    const config = this.config();
    // Its own manager knows this machine from the kernel.
    const managers = this.managers.filter((each) => !runsHere(config, "COLLECTOR") || each !== ownManagerOf(config));
    try {
      const credentials = managers.length > 0 ? await exchangeForTokens(machineSecretsOf(config), managers) : [];
      if (credentials.length > 0) await this.joinWithBestOf(credentials, managers);
      return credentials.length > 0;
    } catch (error) {
      if (error instanceof UserError) {
        this.refusal = { error, untilMs: performance.now() + this.pauseMs };
        this.pauseMs = Math.min(PAUSE_AFTER_REFUSAL_MS.max, 1.5 * this.pauseMs);
      }
      throw error;
    }
  }

  /** Prefers a credential that is good for all of the machine's daemons, and else shows them together. */
  private async joinWithBestOf(credentials: readonly TokenSource[], managers: readonly string[]): Promise<void> {
    const refusals: UserError[] = [];
    for (const mayBePartial of credentials.length > 1 ? [false, true] : [true]) {
      for (const credential of credentials) {
        try {
          const others = mayBePartial ? credentials.filter((other) => other !== credential) : undefined;
          return await this.joinWith(credential, managers, others);
        } catch (error) {
          if (!(error instanceof UserError)) throw error;
          if (mayBePartial)
            refusals.push(
              new UserError({ ...error.complaint, problem: `${credential[1]}: ${error.complaint.problem}` }),
            );
        }
      }
    }
    const problem = `cannot join the pool: ${refusals.map(({ complaint }) => complaint.problem).join("; ")}`;
    throw new UserError({ code: "not-joined", problem, cure: refusals[0]?.complaint.cure });
  }

  /** Without `others`, the credential must do for all. */
  private async joinWith(
    credential: TokenSource,
    managers: readonly string[],
    others?: readonly TokenSource[],
  ): Promise<void> {
    const config = this.config();
    ensureFolder(config, "KUNTUR_TOKEN_FILE", dirname(config.string("KUNTUR_TOKEN_FILE")));
    const key = new TokenKey();
    const link = await dialManagerWith(credential, managers);
    const timer = setTimeout(() => link.socket.destroy(new Error("no answer")), ANSWER_TIMEOUT_MS);
    try {
      await greet(link, { protocol: PROTOCOL_VERSION, role: "client" });
      const request = {
        kind: "joinByIdToken",
        publicKey: key.publicKey,
        name: config.string("FULL_HOSTNAME"),
        domain: config.string("UID_DOMAIN"),
        scopes: this.wanted(),
        mayBePartial: others !== undefined,
        cosponsors: others
          ?.slice(0, MAX_COSPONSORS)
          .map((other) => parseToken(...other).key.prove(cosponsorsBindingOf(key.publicKey))),
      };
      const { answer, complaint } = await exchange(link, { id: 1, request });
      if (complaint) throw new UserError(complaint);
      const { authority, record, refusals } = answer as Answers["joinByIdToken"];
      this.hasAskedForMore = true;
      this.pauseMs = PAUSE_AFTER_REFUSAL_MS.min;
      this.keep(formatToken({ key, authority }));
      this.log.info({ token: record.id, with: credential[1] }, "joined the pool");
      for (const problem of refusals) this.log.warn({ problem }, "one of this machine's daemons may not join");
    } finally {
      clearTimeout(timer);
      link.close();
    }
  }

  private keep(token: string): void {
    try {
      replaceDurably(this.config().string("KUNTUR_TOKEN_FILE"), `${token}\n`, 0o600);
    } catch (error) {
      const cure = "set KUNTUR_TOKEN_FILE to a file that condor_master can write";
      throw new UserError({ code: "bad-folder", problem: `cannot save the token: ${messageOf(error)}`, cure });
    }
  }

  private warn(error: unknown): void {
    const problem = messageOf(error);
    if (problem !== this.lastWarning) this.log.warn({ problem }, "cannot get a new token for this machine");
    this.lastWarning = problem;
  }
}
