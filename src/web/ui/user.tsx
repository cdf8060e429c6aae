import type { ReactNode } from "react";
import { recall, remember } from "../data/store.ts";

const COLOURS = 9;
const MAX_REMEMBERED = 500;

/** Users take the colours in turn and keep them, since a hash would soon give two of a few users the same one. */
const places = new Map((recall("users")?.split("\n") ?? []).map((account, place) => [account, place]));

export function accountOf(user: string): string {
  return user.replace(/@.*/s, "");
}

export function colourOf(user: string): string {
  const account = accountOf(user);
  const place = places.get(account) ?? places.size;
  if (!places.has(account)) {
    places.set(account, place);
    if (place < MAX_REMEMBERED) remember("users", [...places.keys()].join("\n"));
  }
  return `var(--user-${place % COLOURS})`;
}

export function User({ name, label = accountOf(name) }: { name: string; label?: string }): ReactNode {
  return (
    <span className="user" title={name}>
      <span className="swatch" style={{ background: colourOf(name) }} />
      <span className="clipped">{label}</span>
    </span>
  );
}
