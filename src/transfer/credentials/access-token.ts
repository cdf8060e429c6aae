// Token files as issuers, credmons and users write them: a bare token, or JSON.
import { z } from "zod";

const optionalText = z.string().optional().catch(undefined);
const optionalNumber = z.coerce.number().positive().optional().catch(undefined);
const words = z
  .union([z.string(), z.array(z.string())])
  .optional()
  .catch(undefined);
const tokenFile = z.looseObject({
  access_token: optionalText,
  refresh_token: optionalText,
  vault_token: optionalText,
  vault_url: optionalText,
  expires_in: optionalNumber,
  expires_at: optionalNumber,
  scopes: words,
  audience: words,
  error: optionalText,
  exp: optionalNumber,
  typ: optionalText,
  token_url: optionalText,
  client_id: optionalText,
  client_secret: optionalText,
});
export type Fields = z.infer<typeof tokenFile>;

/** What a job gets. */
export interface AccessToken {
  readonly text: string;
  readonly expiresAtMs?: number;
}

/** A bare token or an issuer's JSON, without what could get new tokens. Undefined if the text has no access token. */
export function accessTokenIn(text: string, writtenAtMs?: number): AccessToken | undefined {
  const fields = fieldsOf(text);
  const token = bearerOf(text);
  if (!token) return undefined;
  const claims = fieldsOf(Buffer.from(token.split(".")[1] ?? "", "base64url").toString());
  if (/^(refresh|offline)$/i.test(claims?.typ ?? "")) return undefined;
  const byAge = fields?.expires_in && writtenAtMs && writtenAtMs / 1000 + fields.expires_in;
  const expiresAt = claims?.exp ?? fields?.expires_at ?? byAge;
  const { refresh_token: refresh, vault_token: vault, ...harmless } = fields ?? {};
  // Plug-ins read the first line alone.
  const forJob = fields && (refresh || vault || text.trim().includes("\n")) ? `${JSON.stringify(harmless)}\n` : text;
  return { text: forJob, expiresAtMs: expiresAt ? 1000 * expiresAt : undefined };
}

/** The token alone, as it goes into an HTTP header. */
export function bearerOf(text: string): string | undefined {
  const token = fieldsOf(text)?.access_token ?? text.trim();
  return /^[\w.~+/=:%!*$|-]+$/.test(token) ? token : undefined;
}

/** Undefined unless it is a JSON object. The parser's error would quote the text. */
export function fieldsOf(text = ""): Fields | undefined {
  try {
    return tokenFile.parse(JSON.parse(text.trim()));
  } catch {
    return undefined;
  }
}
