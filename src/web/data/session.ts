import { createContext, useContext } from "react";
import type { Caller } from "../../protocol/http/index.ts";
import { recall, remember, Store } from "./store.ts";

export type Absence = "new" | "signingIn" | "linkExpired" | "noAnswer" | "sessionExpired" | "signedOut";

export const session = new Store<{ token: string } | { token?: undefined; absence: Absence }>(stored("new"));

function stored(absence: Absence): { token: string } | { absence: Absence } {
  const token = recall("session");
  return token ? { token } : { absence };
}

export function beginSession(token: string): void {
  remember("session", token);
  session.set({ token });
}

export function endSession(absence: Absence): void {
  remember("session", undefined);
  session.set({ absence });
}

// Signing in or out in one tab does so in the others.
addEventListener("storage", () => {
  if (recall("session") !== session.get().token) session.set(stored("signedOut"));
});

export const CallerContext = createContext<Caller | undefined>(undefined);

export function useCaller(): Caller {
  const caller = useContext(CallerContext);
  if (!caller) throw new Error("no page is shown before the caller is known");
  return caller;
}
