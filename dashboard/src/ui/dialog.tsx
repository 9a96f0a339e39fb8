import type { ComponentChildren } from "preact";
import { useId, useLayoutEffect, useRef } from "preact/hooks";
import { Button } from "./controls";
import { Form, type FormProps } from "./form";

interface DialogProps {
  title: string;
  wide?: boolean;
  onClose(): void;
  children?: ComponentChildren;
}

/** A modal dialog that is open while it is mounted. On close, focus returns to the previously focused element. */
export function Dialog({ title, wide, onClose, children }: DialogProps) {
  const dialogRef = useRef<HTMLDialogElement>(null);
  const titleId = useId();
  useLayoutEffect(() => {
    const dialog = dialogRef.current;
    dialog?.showModal();
    return () => dialog?.close();
  }, []);
  return (
    <dialog ref={dialogRef} class={wide ? "dialog wide" : "dialog"} aria-labelledby={titleId} onCancel={onClose}>
      <h2 id={titleId}>{title}</h2>
      {children}
      <div class="dialog-close">
        <Button kind="quiet" icon="close" aria-label="Close" onClick={onClose} />
      </div>
    </dialog>
  );
}

/** A form in a dialog, which closes once onSubmit has succeeded. With no fields, it asks for confirmation. */
export function FormDialog<Result>(props: DialogProps & Omit<FormProps<Result>, "onCancel">) {
  const { title, wide, onClose, onDone, ...formProps } = props;
  function handleDone(result: Result) {
    onClose();
    onDone?.(result);
  }
  return (
    <Dialog title={title} wide={wide} onClose={onClose}>
      <Form {...formProps} onDone={handleDone} onCancel={onClose} />
    </Dialog>
  );
}
