import { type ReactNode, useState } from "react";
import { asFailure, type Failure } from "../data/client.ts";
import type { Absence } from "../data/session.ts";
import { signInWithToken } from "../data/sign-in.ts";
import { Loading, Problem } from "../ui/outcomes.tsx";
import { Brand } from "./masthead.tsx";

const WORDS: Record<Exclude<Absence, "signingIn">, [title: string, text: string]> = {
  new: ["Sign in", "Run this on a machine of the pool, and open the link that it prints."],
  linkExpired: ["This link has expired", "A sign-in link works once, and only for a few minutes. Get a new one:"],
  noAnswer: ["The manager does not answer", "Once the pool is up, open the link again, or get a new one:"],
  sessionExpired: ["Your session has ended", "Get a new link to sign in again:"],
  signedOut: ["You are signed out", "Get a new link to sign in again:"],
};

function TokenForm(): ReactNode {
  const [token, setToken] = useState("");
  const [failure, setFailure] = useState<Failure>();
  return (
    <details>
      <summary className="quiet">Use a token instead</summary>
      <form
        className="stack close disclosed"
        onSubmit={(event) => {
          event.preventDefault();
          signInWithToken(token.trim()).catch((error) => setFailure(asFailure(error)));
        }}
      >
        <div className="row search">
          <input
            type="password"
            aria-label="Token"
            required
            pattern="\s*[!-~]+\s*"
            autoComplete="off"
            value={token}
            onChange={(event) => setToken(event.target.value)}
          />
          <button type="submit">Sign in</button>
        </div>
        {failure && <Problem failure={failure} />}
      </form>
    </details>
  );
}

/** The frame of all that is shown before the caller is known. */
export function SignInFrame({ children }: { children: ReactNode }): ReactNode {
  return (
    <main className="sign-in stack">
      <Brand />
      {children}
    </main>
  );
}

export function SignIn({ absence }: { absence: Absence }): ReactNode {
  if (absence === "signingIn") {
    return (
      <SignInFrame>
        <Loading />
      </SignInFrame>
    );
  }
  const [title, text] = WORDS[absence];
  return (
    <SignInFrame>
      <title>{`${title} · Kuntur`}</title>
      <div className="panel stack">
        <h1>{title}</h1>
        <p>{text}</p>
        <pre>kuntur console</pre>
        <TokenForm />
      </div>
    </SignInFrame>
  );
}
