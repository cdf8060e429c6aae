import type { Session } from "../../protocol/http/index.ts";
import { asFailure, post, send } from "./client.ts";
import { beginSession, endSession, session } from "./session.ts";

/** Trades the code of a sign-in link for a session, if the address has one. */
export async function signInFromLink(): Promise<void> {
  const code = /^#code=(.*)$/.exec(location.hash)?.[1];
  if (code === undefined) return;
  history.replaceState(null, "", "#/");
  const before = session.get();
  session.set({ absence: "signingIn" });
  try {
    beginSession((await post<Session>("/session", { code })).token);
  } catch (error) {
    const { status } = asFailure(error);
    // To open a link a second time does not sign its user out.
    session.set(before.token ? before : { absence: status >= 400 && status < 500 ? "linkExpired" : "noAnswer" });
  }
}

export async function signInWithToken(token: string): Promise<void> {
  await send("/me", { token });
  beginSession(token);
}

export function signOut(): void {
  const { token } = session.get();
  endSession("signedOut");
  // A token of the pool has no session to end, and this browser has forgotten it either way.
  send("/session", { method: "DELETE", token }).catch(() => {});
}
