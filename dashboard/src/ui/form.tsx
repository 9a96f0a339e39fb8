import type { ComponentChildren, InputHTMLAttributes, SelectHTMLAttributes, TextareaHTMLAttributes } from "preact";
import { useId, useState } from "preact/hooks";
import { ResourceEditor, StaleSaveError } from "@/lib/edit";
import { useAsyncAction, useIsMounted } from "@/lib/load";
import { Button } from "./controls";
import { StaleSaveNotice } from "./stale-save";
import { ErrorNotice, showToast } from "./status";

// Chromium changes a focused number input on wheel events, so it is blurred to stop scrolling from editing a value.
addEventListener(
  "wheel",
  ({ target }) => target instanceof HTMLInputElement && target.type === "number" && target.blur(),
  { passive: true },
);

// Opens each <details> around an invalid field. A browser cannot report a hidden field, so the submit would fail
// silently.
addEventListener(
  "invalid",
  ({ target }) => {
    for (let ancestor = target as Element | null; ancestor; ancestor = ancestor.parentElement) {
      if (ancestor instanceof HTMLDetailsElement) ancestor.open = true;
    }
  },
  { capture: true },
);

/** The values of a form's named controls at submission. */
export class FormValues extends FormData {
  /** Returns the trimmed value of the field called name, or "" if there is none. */
  getText(name: string): string {
    return String(this.get(name) ?? "").trim();
  }

  /** Returns the value of the field called name as a number, or undefined if it is empty. */
  getNumber(name: string): number | undefined {
    return this.getText(name) === "" ? undefined : Number(this.getText(name));
  }
}

export interface FormProps<Result> {
  /** The text of the submit button. */
  submitLabel: string;
  danger?: boolean;
  /** The resource being edited, as the form first shows it. Save it with the editor that onSubmit receives. */
  original?: object;
  /** Handles the submission. If it throws, the form shows the error and keeps its values. */
  onSubmit(formValues: FormValues, editor: ResourceEditor): Result | Promise<Result>;
  /** Called after onSubmit succeeds, if the form is still mounted. Navigate or close a dialog here. */
  onDone?(result: Result): void;
  onCancel?(): void;
  onInput?(): void;
  children?: ComponentChildren;
}

export function Form<Result>({
  submitLabel,
  danger,
  original,
  onSubmit,
  onDone,
  onCancel,
  onInput,
  children,
}: FormProps<Result>) {
  const { run, isBusy, error } = useAsyncAction();
  const isMounted = useIsMounted();
  const [editor] = useState(() => new ResourceEditor(original));
  async function submitValues(formValues: FormValues) {
    try {
      const result = await onSubmit(formValues, editor);
      if (isMounted()) onDone?.(result);
    } catch (error) {
      if (isMounted()) throw error;
      showToast(`“${submitLabel}” failed after its form was closed. ${(error as Error).message}`, "danger");
    }
  }
  return (
    <form
      class="form"
      onInput={onInput}
      onSubmit={(event) => {
        event.preventDefault();
        const formValues = new FormValues(event.currentTarget);
        run(() => submitValues(formValues));
      }}
    >
      {children}
      {error instanceof StaleSaveError ? <StaleSaveNotice changes={error.changes} /> : <ErrorNotice error={error} />}
      <div class="form-actions">
        {onCancel && <Button onClick={onCancel}>Cancel</Button>}
        <button type="submit" class={`button ${danger ? "danger" : "primary"}`} aria-busy={isBusy}>
          {submitLabel}
        </button>
      </div>
    </form>
  );
}

interface LabelProps {
  label: string;
  hint?: ComponentChildren;
}

type ControlIdAttributes = { id: string; "aria-describedby"?: string };

function LabelledControl({
  label,
  hint,
  renderControl,
}: LabelProps & { renderControl(idAttributes: ControlIdAttributes): ComponentChildren }) {
  const id = useId();
  return (
    <div class="field">
      <label for={id}>{label}</label>
      {renderControl({ id, "aria-describedby": hint ? `${id}-hint` : undefined })}
      {hint && <small id={`${id}-hint`}>{hint}</small>}
    </div>
  );
}

/** A labelled input. Give it a name and a defaultValue, or a value and onInput. */
export function Field({ label, hint, ...inputProps }: LabelProps & InputHTMLAttributes<HTMLInputElement>) {
  return (
    <LabelledControl
      label={label}
      hint={hint}
      renderControl={(idAttributes) => <input autocomplete="off" {...idAttributes} {...inputProps} />}
    />
  );
}

export function TextArea({ label, hint, ...textAreaProps }: LabelProps & TextareaHTMLAttributes<HTMLTextAreaElement>) {
  return (
    <LabelledControl
      label={label}
      hint={hint}
      renderControl={(idAttributes) => <textarea rows={3} {...idAttributes} {...textAreaProps} />}
    />
  );
}

type SelectProps = LabelProps & SelectHTMLAttributes<HTMLSelectElement> & { options: [value: string, label: string][] };

export function Select({ label, hint, options, defaultValue, ...selectProps }: SelectProps) {
  const renderControl = (idAttributes: ControlIdAttributes) => (
    <select {...idAttributes} {...selectProps}>
      {options.map(([value, text]) => (
        <option key={value} value={value} selected={value === defaultValue || undefined}>
          {text}
        </option>
      ))}
    </select>
  );
  return <LabelledControl label={label} hint={hint} renderControl={renderControl} />;
}

export function Checkbox({
  label,
  ...inputProps
}: { label: string } & Omit<InputHTMLAttributes<HTMLInputElement>, "role">) {
  return (
    <label class="checkbox">
      <input {...inputProps} type="checkbox" />
      {label}
    </label>
  );
}
