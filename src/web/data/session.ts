import { createContext, useContext } from "react";
import type { Caller, ErrorBody, Session } from "../../protocol/http/index.ts";
import { recall, remember, Store } from "./store.ts";

export type Absence = "new" | "signingIn" | "linkExpired" | "noAnswer" | "sessionExpired" | "signedOut";

export const session = new Store<{ token: string } | { token?: undefined; absence: Absence }>(stored("new"));

function stored(absence: Absence): { token: string } | { absence: Absence } {
  const token = recall("session");
  return token ? { token } : { absence };
}

function beginSession(token: string): void {
  remember("session", token);
  session.set({ token });
}

function endSession(absence: Absence): void {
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

export type Params = Readonly<Record<string, string | number | boolean | undefined>>;

/** Why a request failed, in words for the user. Its status is 0 if the manager did not answer. */
export class Failure extends Error {
  readonly status: number;
  readonly cure: string | undefined;

  constructor(status: number, problem: string, cure?: string) {
    super(problem);
    this.status = status;
    this.cure = cure;
  }
}

export function asFailure(error: unknown): Failure {
  return error instanceof Failure ? error : new Failure(0, "The manager does not answer");
}

/** Empty parameters are left out. */
export function withParams(path: string, params: Params = {}): string {
  const given = Object.entries(params).filter(([, value]) => value !== undefined && value !== "");
  const query = new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString();
  return query ? `${path}?${query}` : path;
}

interface Sending {
  readonly method?: "POST" | "DELETE";
  readonly body?: object;
  readonly signal?: AbortSignal;
  readonly token?: string;
}

export async function send(path: string, sending: Sending = {}): Promise<Response> {
  const { method, body, signal, token = session.get().token } = sending;
  // The address is relative, so that the console also works below a proxy's prefix.
  const response = await fetch(`api/v1${path}`, {
    method,
    signal,
    ...(body && { body: JSON.stringify(body) }),
    headers: {
      ...(token && { authorization: `Bearer ${token}` }),
      ...(body && { "content-type": "application/json" }),
    },
  });
  if (response.ok) return response;
  if (response.status === 401 && token && token === session.get().token) endSession("sessionExpired");
  const { error } = (await response.json().catch(() => ({}))) as Partial<ErrorBody>;
  throw new Failure(response.status, error?.problem ?? `The answer had status ${response.status}`, error?.cure);
}

export async function get<Answer>(path: string, signal?: AbortSignal): Promise<Answer> {
  return (await send(path, { signal })).json();
}

export async function post<Answer>(path: string, body: object, signal?: AbortSignal): Promise<Answer> {
  return (await send(path, { method: "POST", body, signal })).json();
}
