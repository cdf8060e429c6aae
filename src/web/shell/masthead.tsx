import type { ReactNode } from "react";
import { connection } from "../data/live.ts";
import { useCaller } from "../data/session.ts";
import { signOut } from "../data/sign-in.ts";
import { useStore } from "../data/store.ts";
import { State } from "../ui/state.tsx";
import { switchTheme, theme } from "./theme.ts";

const SECTIONS = { "": "Pool", machines: "Machines", jobs: "Jobs", shares: "Fair share" };

const CONNECTIONS = {
  live: <State tone="good">Live</State>,
  connecting: <State tone="waiting">Connecting</State>,
  lost: <State tone="bad">Offline</State>,
};

export function Brand(): ReactNode {
  return (
    <a className="brand" href="#/">
      <img src="icon.svg" alt="" width="28" height="28" />
      Kuntur
    </a>
  );
}

function ThemeSwitch(): ReactNode {
  const label = useStore(theme) === "dark" ? "Use the light theme" : "Use the dark theme";
  return (
    <button type="button" className="plain row" aria-label={label} title={label} onClick={switchTheme}>
      <svg width="16" height="16" viewBox="0 0 16 16" aria-hidden="true">
        <circle cx="8" cy="8" r="6.5" fill="none" stroke="currentColor" strokeWidth="1.5" />
        <path d="M8 1.5a6.5 6.5 0 0 1 0 13z" fill="currentColor" />
      </svg>
    </button>
  );
}

export function Masthead({ section }: { section: string }): ReactNode {
  const { name, account } = useCaller();
  const state = useStore(connection);
  return (
    <>
      <header className="masthead">
        <div>
          <Brand />
          <nav aria-label="Sections">
            {Object.entries(SECTIONS).map(([path, label]) => (
              <a key={path} href={`#/${path}`} aria-current={path === section ? "page" : undefined}>
                {label}
              </a>
            ))}
          </nav>
          <div className="session row small">
            {CONNECTIONS[state]}
            <span className="quiet wide-only" title={name}>
              {account}
            </span>
            <ThemeSwitch />
            <button type="button" className="plain" onClick={signOut}>
              Sign out
            </button>
          </div>
        </div>
      </header>
      {state === "lost" && (
        <p className="banner" role="alert">
          <strong>The manager does not answer.</strong> What you see may be out of date. Trying again…
        </p>
      )}
    </>
  );
}
