import { Component, type ReactNode, useEffect, useRef } from "react";
import type { Caller } from "../../protocol/http/index.ts";
import { followPool } from "../data/live.ts";
import { useReading } from "../data/reading.ts";
import { CallerContext, session } from "../data/session.ts";
import { useStore } from "../data/store.ts";
import { JobPage } from "../jobs/job-page.tsx";
import { JobsPage } from "../jobs/jobs-page.tsx";
import { MachinePage } from "../machines/machine-page.tsx";
import { MachinesPage } from "../machines/machines-page.tsx";
import { PoolPage } from "../pool/pool-page.tsx";
import { SharesPage } from "../shares/shares-page.tsx";
import { Page } from "../ui/layout.tsx";
import { Loaded, Toast } from "../ui/outcomes.tsx";
import { Masthead } from "./masthead.tsx";
import { type Route, useRoute } from "./routes.ts";
import { SignIn, SignInFrame } from "./sign-in.tsx";

function pageOf({ section, name }: Route): ReactNode {
  switch (section) {
    case "":
      return <PoolPage />;
    case "machines":
      return name ? <MachinePage name={name} /> : <MachinesPage />;
    case "jobs":
      return name ? <JobPage id={name} /> : <JobsPage />;
    case "shares":
      return <SharesPage />;
    default:
      return <Page title="No such page" summary={<a href="#/">Go to the pool</a>} />;
  }
}

/** Keeps a page's fault from blanking the whole console. */
class Guard extends Component<{ children: ReactNode }, { error?: string }> {
  override state: { error?: string } = {};

  static getDerivedStateFromError(error: unknown): { error: string } {
    return { error: String(error) };
  }

  override render(): ReactNode {
    if (!this.state.error) return this.props.children;
    return (
      <Page title="This page has failed" summary={`Reload it, in case the pool was upgraded. ${this.state.error}`} />
    );
  }
}

function Pages(): ReactNode {
  const route = useRoute();
  const place = `${route.section}/${route.name}`;
  const main = useRef<HTMLElement>(null);
  const lastPlace = useRef(place);
  useEffect(() => {
    if (lastPlace.current === place) return;
    lastPlace.current = place;
    main.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [place]);
  return (
    <>
      <a
        className="skip"
        href="#main"
        onClick={(event) => {
          event.preventDefault();
          main.current?.focus();
        }}
      >
        Skip to the content
      </a>
      <Masthead section={route.section} />
      <main id="main" className="stack" ref={main} tabIndex={-1}>
        <Guard key={place}>{pageOf(route)}</Guard>
      </main>
      <Toast />
    </>
  );
}

function SignedIn(): ReactNode {
  useEffect(followPool, []);
  const caller = useReading<Caller>("/me", { everyMs: 60_000 });
  if (!caller.data) {
    return (
      <SignInFrame>
        <Loaded reading={caller}>{() => null}</Loaded>
      </SignInFrame>
    );
  }
  return (
    <CallerContext value={caller.data}>
      <Pages />
    </CallerContext>
  );
}

export function App(): ReactNode {
  const current = useStore(session);
  return current.token === undefined ? <SignIn absence={current.absence} /> : <SignedIn key={current.token} />;
}
