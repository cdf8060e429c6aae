/** The access levels that a token can be limited to. */
export const SCOPES = [
  "READ",
  "WRITE",
  "ADMINISTRATOR",
  "CONFIG",
  "DAEMON",
  "ADVERTISE_STARTD",
  "ADVERTISE_SCHEDD",
  "ADVERTISE_MASTER",
] as const;
export type Scope = (typeof SCOPES)[number];

/** Whom a token stands for. A machine's name may have `*` for any text, and `domain` is that of its users. */
export type Holder =
  | { readonly kind: "user"; readonly account: string; readonly domain: string }
  | { readonly kind: "machine"; readonly name: string; readonly domain: string }
  /** Good only for getting machines of such names tokens of their own, with the same scopes. */
  | { readonly kind: "invitation"; readonly name: string; readonly domain: string };

/** What the pool knows of a token. Only its holder has the private key. */
export interface TokenRecord {
  readonly id: string;
  readonly publicKey: string;
  readonly holder: Holder;
  readonly scopes: readonly Scope[];
  readonly note?: string;
  readonly issuedBy: string;
  readonly issuedAtMs: number;
  /** The id of the invitation that a machine joined with. */
  readonly invitation?: string;
  readonly expiresAtMs?: number;
  readonly revokedAtMs?: number;
}

/** A private key and its certificate, as PEM. */
export interface KeyAndCertificate {
  readonly key: string;
  readonly certificate: string;
}
