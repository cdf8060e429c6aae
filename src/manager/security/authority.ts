import { UserError } from "../../base/errors.ts";
import type { KeyAndCertificate } from "../../core/tokens.ts";
import { MANAGER_SUBJECT } from "../../protocol/addresses.ts";
import type { Context } from "../context.ts";

/** What a manager needs of its host to take callers from other machines. */
export interface Network {
  createAuthority(): Promise<KeyAndCertificate>;
  certify(authority: KeyAndCertificate, subject: string): Promise<KeyAndCertificate>;
  listen(credentials: KeyAndCertificate): Promise<void>;
}

/** The pool's certificate authority. Until there is one, no other machine can join. */
export class Authority {
  onCreated: () => void = () => {};
  private own: KeyAndCertificate | undefined;
  private network: Network | undefined;
  private creating: Promise<string> | undefined;

  constructor(private readonly context: Context) {}

  get certificate(): string | undefined {
    return this.own?.certificate;
  }

  async load(): Promise<void> {
    await this.context.store.scan("secrets", (_name, secret) => {
      this.own = secret;
    });
  }

  async openTo(network: Network): Promise<void> {
    this.network = network;
    if (this.own) await network.listen(await network.certify(this.own, MANAGER_SUBJECT));
  }

  /** Its certificate. The first call makes it. */
  async establish(): Promise<string> {
    if (this.own) return this.own.certificate;
    this.creating ??= this.create().finally(() => {
      this.creating = undefined;
    });
    return this.creating;
  }

  async certify(subject: string): Promise<KeyAndCertificate | undefined> {
    return this.own && this.network?.certify(this.own, subject);
  }

  private async create(): Promise<string> {
    const { network } = this;
    if (!network) {
      throw new UserError({
        code: "personal-pool",
        problem: "a personal pool is for one account on one machine",
        cure: "give the manager a config file, as docs/deployment.md shows",
      });
    }
    const own = await network.createAuthority();
    await network.listen(await network.certify(own, MANAGER_SUBJECT));
    this.own = own;
    this.context.journal.save(this, () => ({ table: "secrets", key: ["authority"], body: own }));
    this.context.log.info({}, "made the pool's certificate authority");
    this.onCreated();
    return own.certificate;
  }
}
