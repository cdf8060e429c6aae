import type { TokenRecord } from "../core/tokens.ts";
import type { PoolRequest, RequestOf } from "../protocol/requests.ts";
import { formatToken, TokenKey } from "../protocol/token.ts";
import type { Connection } from "./connection.ts";

export type Grant = Omit<RequestOf<"issueToken">, "kind" | "publicKey">;

export interface NewToken {
  /** The secret. It is made here, and the pool never sees it. */
  readonly token: string;
  readonly record: TokenRecord;
  readonly managers: readonly string[];
}

export async function issueToken(manager: Connection<PoolRequest>, grant: Grant): Promise<NewToken> {
  const key = new TokenKey();
  const { authority, ...issued } = await manager.call({ kind: "issueToken", publicKey: key.publicKey, ...grant });
  return { token: formatToken({ key, authority }), ...issued };
}
