import type { ErrorBody } from "../../protocol/http/index.ts";
import { endSession, session } from "./session.ts";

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
