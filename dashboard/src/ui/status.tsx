import type { ComponentChildren } from "preact";
import { SECOND, type Timestamp, useServerTime } from "@/lib/clock";
import { formatAge, formatDateTime } from "@/lib/format";
import type { LoadState } from "@/lib/load";
import { Observable, useObservable } from "@/lib/observable";
import type { Priority } from "@/lib/types";
import { Icon } from "./icon";

export type StatusTone = "neutral" | "info" | "good" | "caution" | "danger";

/** A short coloured label. Use a Priority as tone only for alerts. */
export function Badge({ tone = "neutral", children }: { tone?: StatusTone | Priority; children: ComponentChildren }) {
  return <span class={`badge tone-${tone}`}>{children}</span>;
}

export function Notice(props: { tone?: StatusTone; action?: ComponentChildren; children: ComponentChildren }) {
  const { tone = "info" } = props;
  return (
    <div class={`notice tone-${tone}`} role={tone === "danger" ? "alert" : "status"}>
      <Icon name={tone === "danger" || tone === "caution" ? "warning" : tone === "good" ? "check" : "info"} />
      <div>{props.children}</div>
      {props.action}
    </div>
  );
}

export function ErrorNotice({ error, retry }: { error?: Error; retry?(): void }) {
  const retryButton = retry && (
    <button type="button" class="button small" onClick={retry}>
      Try again
    </button>
  );
  return error ? (
    <Notice tone="danger" action={retryButton}>
      {error.message}
    </Notice>
  ) : null;
}

export function EmptyState(props: { title: string; action?: ComponentChildren; children?: ComponentChildren }) {
  return (
    <div class="empty">
      <strong>{props.title}</strong>
      {props.children && <p>{props.children}</p>}
      {props.action}
    </div>
  );
}

/** Renders children with state.data once it has loaded, and otherwise a loading message. Any error is shown above. */
export function AsyncContent<T>({ state, children }: { state: LoadState<T>; children(data: T): ComponentChildren }) {
  return (
    <>
      <ErrorNotice error={state.error} retry={state.reload} />
      {state.data !== undefined && children(state.data)}
      {state.data === undefined && !state.error && (
        <p class="loading" role="status">
          Loading…
        </p>
      )}
    </>
  );
}

/** Shows the age of time, as in "3 min ago", and updates it every second. */
export function RelativeTime({ time }: { time: Timestamp }) {
  useServerTime();
  return (
    <time dateTime={time} title={formatDateTime(time)}>
      {formatAge(time)} ago
    </time>
  );
}

const currentToast = new Observable<{ text: string; tone: StatusTone } | undefined>(undefined);
let toastTimer: number | undefined;

/** Shows text as a toast for 4 seconds, or for 10 if tone is "danger". */
export function showToast(text: string, tone: StatusTone = "good"): void {
  currentToast.set({ text, tone });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => currentToast.set(undefined), (tone === "danger" ? 10 : 4) * SECOND);
}

export function ToastContainer() {
  const toast = useObservable(currentToast);
  // A popover is in the top layer, so the toast appears above any open dialog.
  return toast ? (
    <div key={toast} class="toast" popover="manual" ref={(element) => element?.showPopover()}>
      <Notice tone={toast.tone}>{toast.text}</Notice>
    </div>
  ) : null;
}
