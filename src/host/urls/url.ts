const PARTS = /^([a-z][\w+.-]*:\/\/)(?:([^/?#]*)@)?([^/?#]*)([^?#]*)(.*)$/is;

/** One file to fetch from a URL, or to send to one. */
export interface UrlMove {
  readonly url: string;
  readonly path: string;
}

export type Direction = "download" | "upload";

export function isUrl(text: string): boolean {
  return PARTS.test(text);
}

/** The last part of the URL's path. */
export function fileNameOf(url: string): string {
  return partsOf(url).path.split("/").at(-1) ?? "";
}

/** The URL of a file in the folder that `url` names. A query, which may be what grants access, stays at the end. */
export function urlBelow(url: string, name: string): string {
  const { path, query } = partsOf(url);
  const folder = url.slice(0, url.length - query.length - path.length) + path.replace(/\/$/, "");
  return `${folder}/${name.split("/").map(encodeURIComponent).join("/")}${query}`;
}

/** Takes the credentials and the query of `url` out of a text, which may quote them in any way. */
export function withoutSecrets(text: string, url: string = text): string {
  const { credentials, query } = partsOf(url);
  const password = credentials.slice(credentials.indexOf(":") + 1);
  const hide = (rest: string, [secret, mask]: readonly [string, string]): string =>
    secret.length > 1 ? rest.replaceAll(secret, mask) : rest;
  const secrets = [
    [`${credentials}@`, ""],
    [query, "?..."],
    // A short word would be found where it is no secret.
    [password.length >= 6 ? password : "", "..."],
  ] as const;
  return secrets.reduce(hide, text).replace(/(:\/\/[^\s?]*)\?(?!\.\.\.)[^\s"')]+/g, "$1?...");
}

function partsOf(url: string): { credentials: string; path: string; query: string } {
  const [, , credentials = "", , path = "", query = ""] = PARTS.exec(url) ?? [];
  return { credentials, path, query };
}
