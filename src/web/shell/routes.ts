// Addresses live in the fragment, so the manager serves one page, and searches stay out of proxies' logs.
import { useSyncExternalStore } from "react";
import { type Params, withParams } from "../data/manager.ts";

export interface Route {
  /** Empty for the first page. */
  readonly section: string;
  readonly name: string | undefined;
  readonly params: Readonly<Partial<Record<string, string>>>;
}

export const hrefOf = {
  jobs: (params?: Params): string => withParams("#/jobs", params),
  job: (id: string): string => `#/jobs/${id}`,
  machines: (params?: Params): string => withParams("#/machines", params),
  machine: (name: string): string => `#/machines/${encodeURIComponent(name)}`,
};

function decoded(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

function parse(hash: string): Route {
  const [, section = "", name, query] = /^#\/([^/?]*)(?:\/([^?]+))?\/?(?:\?(.*))?$/.exec(hash) ?? [];
  return { section, name: name && decoded(name), params: Object.fromEntries(new URLSearchParams(query)) };
}

function subscribe(listener: () => void): () => void {
  addEventListener("hashchange", listener);
  return () => removeEventListener("hashchange", listener);
}

export function useRoute(): Route {
  return parse(useSyncExternalStore(subscribe, () => location.hash));
}

export function go(href: string): void {
  location.hash = href;
}

/** Changes some of this page's parameters. */
export function setParams(changes: Params): void {
  go(withParams(location.hash.split("?")[0] || "#/", { ...parse(location.hash).params, ...changes }));
}
