import { type ReactNode, useId, useLayoutEffect, useRef, useState } from "react";
import { flushSync } from "react-dom";
import { announceChange, asFailure, type Failure } from "../data/manager.ts";
import { Problem, tell } from "./layout.tsx";

interface ConfirmProps {
  readonly title: string;
  readonly verb: string;
  /** Does it, and says what was done. Absent while it cannot yet be confirmed. */
  readonly act: (() => Promise<string>) | undefined;
  readonly onClose: () => void;
  readonly children: ReactNode;
}

/** A dialog that says what will happen, and stays open with the reason if the pool refuses. */
export function Confirm({ title, verb, act, onClose, children }: ConfirmProps): ReactNode {
  const dialog = useRef<HTMLDialogElement>(null);
  const id = useId();
  const [isBusy, setBusy] = useState(false);
  const [failure, setFailure] = useState<Failure>();
  useLayoutEffect(() => dialog.current?.showModal(), []);

  /** The browser's `close` event comes a frame after the focus is back, and would undo a key pressed in between. */
  function close(): void {
    if (!dialog.current) return;
    dialog.current.close();
    flushSync(onClose);
  }

  async function confirm(): Promise<void> {
    if (!act || isBusy) return;
    setBusy(true);
    try {
      tell(await act());
      close();
    } catch (error) {
      setFailure(asFailure(error));
    }
    setBusy(false);
    announceChange();
  }

  return (
    <dialog ref={dialog} aria-labelledby={id} onCancel={close} onClose={onClose}>
      <form
        className="stack"
        onSubmit={(event) => {
          event.preventDefault();
          void confirm();
        }}
      >
        <h2 id={id}>{title}</h2>
        {children}
        {failure && <Problem failure={failure} />}
        <footer className="row">
          <button type="button" onClick={close}>
            Cancel
          </button>
          <button type="submit" className="primary" aria-disabled={!act || isBusy}>
            {verb}
          </button>
        </footer>
      </form>
    </dialog>
  );
}

export function ReasonField({ value, onChange }: { value: string; onChange: (text: string) => void }): ReactNode {
  return (
    <label className="field">
      <span>
        Reason <span className="quiet">(optional)</span>
      </span>
      <input maxLength={1000} value={value} onChange={(event) => onChange(event.target.value)} />
    </label>
  );
}

interface ActionsProps<Action> {
  readonly actions: readonly (readonly [Action, string])[];
  /** Why the caller may take none of them. */
  readonly refusal: string | undefined;
  readonly dialogOf: (action: Action, onClose: () => void) => ReactNode;
}

/** Buttons that each open a confirmation. */
export function Actions<Action extends string>({ actions, refusal, dialogOf }: ActionsProps<Action>): ReactNode {
  const [chosen, setChosen] = useState<Action>();
  const id = useId();
  return (
    <div className="row">
      {refusal && actions.length > 0 && (
        <span id={id} className="quiet small">
          {refusal}
        </span>
      )}
      {/* By place, so that the focus stays when Hold gives way to Release. */}
      {actions.map(([action, label], place) => (
        <button
          key={place}
          type="button"
          aria-haspopup="dialog"
          aria-disabled={refusal !== undefined}
          aria-describedby={refusal && id}
          onClick={() => refusal ?? setChosen(action)}
        >
          {label}
        </button>
      ))}
      {chosen && dialogOf(chosen, () => setChosen(undefined))}
    </div>
  );
}
