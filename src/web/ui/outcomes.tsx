import { type ReactNode, useEffect } from "react";
import type { Failure } from "../data/client.ts";
import type { Reading } from "../data/reading.ts";
import { Store, useStore } from "../data/store.ts";
import { sentence } from "./words.ts";

export function Loading(): ReactNode {
  return <div className="loading" role="progressbar" aria-label="Loading" />;
}

export function Empty({ title, children }: { title: string; children?: ReactNode }): ReactNode {
  return (
    <div className="empty">
      <strong>{title}</strong>
      {children && <p className="quiet">{children}</p>}
    </div>
  );
}

export function Problem({ failure, retry }: { failure: Failure; retry?: () => void }): ReactNode {
  const mayPass = failure.status === 0 || failure.status === 429 || failure.status >= 500;
  return (
    <div className="note bad row spread" role="alert">
      <p>
        <strong>{sentence(failure.message)}</strong> {failure.cure && sentence(failure.cure)}
      </p>
      {retry && mayPass && (
        <button type="button" onClick={retry}>
          Try again
        </button>
      )}
    </div>
  );
}

/** The last good answer stays through a failure. The masthead tells of a lost connection, once for the whole page. */
export function Loaded<Data>(props: {
  reading: Reading<Data>;
  children: (data: NonNullable<Data>) => ReactNode;
}): ReactNode {
  const { data, failure, retry } = props.reading;
  if (data === undefined || data === null) return failure ? <Problem failure={failure} retry={retry} /> : <Loading />;
  return (
    <>
      {failure && failure.status !== 0 && <Problem failure={failure} retry={retry} />}
      {props.children(data)}
    </>
  );
}

const TOAST_MS = 6000;
const news = new Store<{ text: string } | undefined>(undefined);

export function tell(text: string): void {
  news.set({ text });
}

export function Toast(): ReactNode {
  const shown = useStore(news);
  useEffect(() => {
    const timer = setTimeout(() => news.set(undefined), TOAST_MS);
    return () => clearTimeout(timer);
  }, [shown]);
  return (
    <div className="toast" role="status">
      {shown && <p>{shown.text}</p>}
    </div>
  );
}
