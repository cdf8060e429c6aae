/** A client of the HTTP API at `origin`. Each call gives `{ status, headers, body }`. */
export function apiAt(origin, token) {
  const send = (method, path, body, { headers, signal } = {}) =>
    fetch(`${origin}/api/v1${path}`, {
      method,
      signal,
      body: body && JSON.stringify(body),
      headers: {
        ...(token && { authorization: `Bearer ${token}` }),
        ...(body && { "content-type": "application/json" }),
        ...headers,
      },
    });
  const call = async (...request) => {
    const response = await send(...request);
    const text = await response.text();
    return { status: response.status, headers: response.headers, body: text && JSON.parse(text) };
  };
  return {
    origin,
    token,
    call,
    get: (path, query = {}) => call("GET", `${path}?${new URLSearchParams(query)}`),
    post: (path, body, headers) => call("POST", path, body, { headers }),
    /** Gathers a stream's events, each with its `id`, in `events`. */
    async follow(query = {}, headers = {}) {
      const over = new AbortController();
      const response = await send("GET", `/events?${new URLSearchParams(query)}`, undefined, {
        headers,
        signal: over.signal,
      });
      const events = [];
      const read = async () => {
        let rest = "";
        for await (const text of response.body.pipeThrough(new TextDecoderStream())) {
          const blocks = (rest + text).split("\n\n");
          rest = blocks.pop();
          for (const block of blocks) {
            const data = /^data: (.*)$/m.exec(block)?.[1];
            if (data) events.push({ id: /^id: (.*)$/m.exec(block)?.[1], ...JSON.parse(data) });
          }
        }
      };
      return { status: response.status, events, ended: read().catch(() => {}), close: () => over.abort() };
    },
  };
}

/** Signs in to a running pool as `kuntur console` and a browser would. `options` are those of `pool.run`. */
export async function signIn(pool, options = {}) {
  const { origin, code } = JSON.parse(await pool.output(["console", "--json"], options));
  const { body } = await apiAt(origin).post("/session", { code });
  return apiAt(origin, body.token);
}
