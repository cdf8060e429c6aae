import type { ReactNode } from "react";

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
