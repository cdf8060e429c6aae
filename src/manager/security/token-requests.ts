import { UserError } from "../../base/errors.ts";
import { fitsPattern } from "../../base/names.ts";
import type { Holder, TokenRecord } from "../../core/tokens.ts";
import { JOINED_ALREADY, type RemotePeer } from "../../protocol/link.ts";
import { nameOf, type Principal } from "../../protocol/principal.ts";
import type { Answers, IssuedToken, RequestOf } from "../../protocol/requests.ts";
import { tokenIdOf } from "../../protocol/token.ts";
import type { Context } from "../context.ts";
import type { Authority, Tokens } from "./tokens.ts";

const PAGE_ROWS = 2000;

/** Issues, lists and revokes tokens, and keeps each machine's name its own. */
export class TokenRequests {
  constructor(
    private readonly context: Context,
    private readonly authority: Authority,
    private readonly tokens: Tokens,
  ) {}

  async issue(caller: Principal, request: RequestOf<"issueToken">): Promise<Answers["issueToken"]> {
    const { publicKey, scopes, lifetimeMs = Number.POSITIVE_INFINITY, note } = request;
    const holder = holderOf(request.holder, this.context.settings.domain);
    const beyond = scopes.filter((scope) => scope !== "READ" && !scope.startsWith("ADVERTISE_"));
    if (holder.kind !== "user" && beyond.length > 0) {
      const cure = "give a machine only READ and the ADVERTISE_ scopes";
      throw new UserError({ code: "bad-scope", problem: `a machine's token cannot have ${beyond.join(", ")}`, cure });
    }
    // Otherwise a token's holder could prolong it.
    const parent = caller.token && this.tokens.requireValid(caller.token.id);
    const endMs = Math.min(this.context.clock.nowMs() + lifetimeMs, parent?.expiresAtMs ?? Number.POSITIVE_INFINITY);
    const expiresAtMs = Number.isFinite(endMs) ? endMs : undefined;
    return this.record({ publicKey, holder, scopes, note, issuedBy: nameOf(caller), parent: parent?.id, expiresAtMs });
  }

  async enrol(invitationId: string, peer: RemotePeer, request: RequestOf<"enrol">): Promise<Answers["enrol"]> {
    const invitation = this.tokens.requireValid(invitationId);
    const { publicKey } = request;
    const name = request.name.toLowerCase();
    if (!this.tokens.find(tokenIdOf(publicKey))) this.requireName(invitation, peer, name);
    const { holder, scopes, issuedBy, id: parent } = invitation;
    const machine = { kind: "machine", name, domain: holder.domain } as const;
    const issued = await this.record({
      publicKey,
      holder: machine,
      scopes,
      issuedBy,
      parent,
      note: `joined from ${peer.address}`,
    });
    return { ...issued, administrators: this.context.settings.administrators };
  }

  /** Throws unless the token's holder may go by this machine's name. */
  requireName({ id, holder }: TokenRecord, peer: RemotePeer, name: string): void {
    const refusal = (problem: string, cure: string): UserError =>
      new UserError({ code: "wrong-machine", problem, cure });
    if (holder.kind === "user")
      throw refusal(`token ${id} is a user's, not a machine's`, "run `kuntur join` on this machine");
    if (!fitsPattern(holder.name, name))
      throw refusal(
        `token ${id} is for ${holder.name}, not for ${name}`,
        "join under this name, or set NETWORK_HOSTNAME",
      );
    if (holder.kind === "machine" && holder.name === name) return;
    const other = this.tokens.ofMachine(name);
    if (other) {
      const cure = `give this machine another NETWORK_HOSTNAME or, if it replaces that one, run \`kuntur token revoke ${other.id}\``;
      throw new UserError({ code: JOINED_ALREADY, problem: `a machine named ${name} has joined already`, cure });
    }
    if (name === this.context.settings.host.toLowerCase() && !peer.isThisMachine)
      throw refusal(`${name} is the manager's machine`, "give this machine another NETWORK_HOSTNAME");
  }

  list({ withEnded, after = "" }: RequestOf<"queryTokens">): Answers["queryTokens"] {
    const keyOf = ({ issuedAtMs, id }: TokenRecord): string => `${String(issuedAtMs).padStart(16, "0")} ${id}`;
    const rows = this.tokens.all
      .filter((token) => (withEnded || this.tokens.isValid(token)) && keyOf(token) > after)
      .sort((a, b) => a.issuedAtMs - b.issuedAtMs || (a.id < b.id ? -1 : 1))
      .slice(0, PAGE_ROWS);
    const last = rows[PAGE_ROWS - 1];
    return { rows, next: last && keyOf(last) };
  }

  revoke({ id, alone }: RequestOf<"revokeToken">): Answers["revokeToken"] {
    const named = this.tokens.find(id);
    if (!named) {
      const problem = `this pool knows no such token as ${JSON.stringify(id)}`;
      throw new UserError({ code: "no-such-token", problem, cure: "take its id from `kuntur token list`" });
    }
    const family = [named];
    for (let parents = new Set(alone ? [] : [id]); parents.size > 0; ) {
      const generation = parents;
      const children = this.tokens.all.filter(({ parent }) => parent !== undefined && generation.has(parent));
      family.push(...children);
      parents = new Set(children.map((child) => child.id));
    }
    return { revoked: this.tokens.revoke(family.filter((token) => this.tokens.isValid(token))) };
  }

  /** It is recorded before anything is awaited, so that of two machines that ask for one name, one gets it. */
  private async record(draft: Omit<TokenRecord, "id" | "issuedAtMs">): Promise<IssuedToken> {
    const authority = this.authority.certificate ?? (await this.authority.establish());
    const id = tokenIdOf(draft.publicKey);
    const record = this.tokens.find(id) ?? { id, ...draft, issuedAtMs: this.context.clock.nowMs() };
    this.tokens.save(record);
    return { record, authority, managers: this.context.settings.managers };
  }
}

function holderOf(given: RequestOf<"issueToken">["holder"], ownDomain: string): Holder {
  const domain = given.domain ?? ownDomain;
  return given.kind === "user" ? { ...given, domain } : { ...given, name: given.name.toLowerCase(), domain };
}
