import { Fragment, type ReactNode, useEffect, useId } from "react";
import type { Failure, Reading } from "../data/manager.ts";
import { Store, useStore } from "../data/store.ts";
import { sentence } from "./words.ts";

interface PageProps {
  readonly title: string;
  readonly summary?: ReactNode;
  readonly actions?: ReactNode;
  readonly children?: ReactNode;
}

export function Page({ title, summary, actions, children }: PageProps): ReactNode {
  return (
    <>
      <title>{`${title} · Kuntur`}</title>
      <div className="page-head row spread">
        <div>
          <h1>{title}</h1>
          {summary && <p className="quiet">{summary}</p>}
        </div>
        {actions}
      </div>
      {children}
    </>
  );
}

export function Panel({
  title,
  aside,
  children,
}: {
  title: string;
  aside?: ReactNode;
  children: ReactNode;
}): ReactNode {
  const id = useId();
  return (
    <section className="panel stack" aria-labelledby={id}>
      <div className="row spread">
        <h2 id={id}>{title}</h2>
        {aside}
      </div>
      {children}
    </section>
  );
}

/** A fact with no value is left out. */
export function Facts({ facts, isCode }: { facts: [string, ReactNode][]; isCode?: boolean }): ReactNode {
  return (
    <dl className={isCode ? "facts code" : "facts"}>
      {facts
        .filter(([, value]) => value !== undefined && value !== false && value !== "")
        .map(([name, value]) => (
          <Fragment key={name}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </Fragment>
        ))}
    </dl>
  );
}

export interface Column<Row> {
  readonly title: string;
  readonly cell: (row: Row) => ReactNode;
  /** Any of `number`, `fills` and `wide-only`. */
  readonly look?: string;
}

export interface TableProps<Row> {
  readonly label: string;
  readonly columns: readonly Column<Row>[];
  readonly rows: readonly Row[];
  readonly keyOf: (row: Row) => string;
}

export function Table<Row>({ label, columns, rows, keyOf }: TableProps<Row>): ReactNode {
  return (
    <div className="scrolls">
      <table aria-label={label}>
        <thead>
          <tr>
            {columns.map(({ title, look }) => (
              <th key={title} scope="col" className={look}>
                {title}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map((row) => (
            <tr key={keyOf(row)}>
              {columns.map(({ title, look, cell }) => (
                <td key={title} className={look}>
                  {cell(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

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

interface BarProps {
  readonly value: number;
  /** The value at the bar's right end. */
  readonly scale: number;
  /** Where to draw a line across it. */
  readonly mark?: number;
  readonly colour?: string;
}

/** Only a picture: the figures stand beside it. */
export function Bar({ value, scale, mark, colour = "var(--active)" }: BarProps): ReactNode {
  const place = (amount: number): string => `${scale > 0 ? Math.min(100, (100 * amount) / scale) : 0}%`;
  return (
    <span className="bar" aria-hidden="true">
      <span style={{ width: place(value), background: colour }} />
      {mark !== undefined && <span className="mark" style={{ left: place(mark) }} />}
    </span>
  );
}

export function Meter({ label, text, ...bar }: BarProps & { label: string; text: string }): ReactNode {
  return (
    <div className="field">
      <div className="row spread">
        <span className="quiet">{label}</span>
        <span>{text}</span>
      </div>
      <Bar {...bar} />
    </div>
  );
}
